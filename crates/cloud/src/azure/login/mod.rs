//! Who the caller is, and their Entra tokens, cached in memory until they are close to expiry.

mod asn1;
mod assertion;
mod az;
mod certificate;
mod entra;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod managed;
mod pbe;
mod pipeline;
mod pkcs12;
mod source;
mod terraform;
mod variables;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use kreach_net::Failure;
use kreach_net::http::HttpClient;
use secrecy::{ExposeSecret, SecretString};
use source::Source;
use tokio::sync::OnceCell;
use variables::Variables;

use crate::cache::{Expiring, ExpiringCache};

/// Less than the five minutes at which `az` renews its own, or it would hand back the same token on every call.
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_mins(4);
/// How long a refused login is not retried, so that many connections do not become many failed logins.
const REMEMBER_REFUSAL_FOR: Duration = Duration::from_secs(5);

/// Which of a person's accounts to use. A service principal or a managed identity has only one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Account {
    Default,
    Subscription(String),
    Tenant(String),
}

#[derive(Debug, Clone)]
pub struct Token {
    pub secret: SecretString,
    pub expires: Timestamp,
    /// The subscription that `az` used.
    subscription: Option<String>,
}

type TokenCache = Arc<ExpiringCache<Token>>;

pub(super) struct Login {
    /// Bad settings matter only once a token is wanted: a storage key needs none.
    source: Result<Source, Failure>,
    authority: String,
    http: HttpClient,
    /// By audience and account.
    caches: Mutex<HashMap<(String, Account), TokenCache>>,
    subscription_in_tenant: OnceCell<Option<String>>,
}

impl Login {
    pub(super) fn from_env(authority: &str, http: HttpClient) -> Self {
        Self {
            source: Source::choose(Variables(&|name| std::env::var(name).ok())),
            authority: authority.to_owned(),
            http,
            caches: Mutex::default(),
            subscription_in_tenant: OnceCell::new(),
        }
    }

    pub(super) async fn token(&self, audience: &str, account: &Account) -> Result<Token, Failure> {
        let fetch = async {
            let token = self.fetch(audience, account).await?;
            let expires_at = SystemTime::from(token.expires);
            Ok(Expiring { value: token, renew_at: expires_at - RENEW_BEFORE_EXPIRY, expires_at: Some(expires_at) })
        };
        self.cache(audience, account).get(fetch).await
    }

    /// The current subscription of `az`, if that is the login. A token for `audience` tells it.
    pub(super) async fn subscription(&self, audience: &str) -> Result<Option<String>, Failure> {
        match self.source.as_ref().map_err(Clone::clone)? {
            Source::Az { tenant: Some(tenant) } => {
                self.subscription_in_tenant.get_or_try_init(|| az::subscription_in(tenant, audience)).await.cloned()
            }
            _ => Ok(self.token(audience, &Account::Default).await?.subscription),
        }
    }

    /// Only a person's login does, unless a variable ties it to one.
    pub(super) fn spans_tenants(&self) -> bool {
        matches!(self.source, Ok(Source::Az { tenant: None }))
    }

    /// A login that is there but fails, such as one that has expired, exists.
    pub(super) async fn exists(&self, audience: &str) -> bool {
        !self.token(audience, &Account::Default).await.is_err_and(|failure| az::means_no_login(&failure))
    }

    /// Drops a token that a service refused, unless another call has replaced it already.
    pub(super) async fn forget(&self, audience: &str, account: &Account, refused: &Token) {
        let is_refused = |cached: &Token| cached.secret.expose_secret() == refused.secret.expose_secret();
        self.cache(audience, account).forget_if(is_refused).await;
    }

    fn cache(&self, audience: &str, account: &Account) -> TokenCache {
        let account = if matches!(self.source, Ok(Source::Az { .. })) { account.clone() } else { Account::Default };
        let mut caches = self.caches.lock().unwrap_or_else(PoisonError::into_inner);
        let new_cache = || Arc::new(ExpiringCache::new(REMEMBER_REFUSAL_FOR));
        caches.entry((audience.to_owned(), account)).or_insert_with(new_cache).clone()
    }

    async fn fetch(&self, audience: &str, account: &Account) -> Result<Token, Failure> {
        tracing::debug!(audience, "fetching an Azure token");
        match self.source.as_ref().map_err(Clone::clone)? {
            Source::Application(application) => application.token(&self.http, &self.authority, audience).await,
            Source::Managed(identity) => identity.token(audience).await,
            Source::Az { tenant } => az::token(audience, account, tenant.as_deref()).await,
        }
    }
}
