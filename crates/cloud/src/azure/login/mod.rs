//! Who the caller is, and their Entra tokens, kept in memory until they near their end.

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
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kreach_net::http::HttpClient;
use kreach_net::{Failure, FailureKind};
use secrecy::{ExposeSecret, SecretString};
use source::Source;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use variables::Variables;

/// Less than the five minutes at which `az` renews its own, or it would hand back the same token on every call.
const RENEW_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_mins(4);
/// How long a refusal answers everyone who asks, so that many connections do not become many failed logins.
const REFUSAL_STANDS: Duration = Duration::from_secs(5);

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

impl Token {
    fn lasts(&self, margin: SignedDuration) -> bool {
        self.expires.duration_since(Timestamp::now()) > margin
    }
}

#[derive(Default)]
struct Slot {
    token: Option<Token>,
    refusal: Option<(Instant, Failure)>,
}

type SharedSlot = Arc<tokio::sync::Mutex<Slot>>;

pub(super) struct Login {
    /// Bad settings matter only once a token is wanted: a storage key needs none.
    source: Result<Source, Failure>,
    authority: String,
    http: HttpClient,
    slots: Mutex<HashMap<(String, Account), SharedSlot>>,
    subscription_in_tenant: OnceCell<Option<String>>,
}

impl Login {
    pub(super) fn from_env(authority: &str, http: HttpClient) -> Self {
        Self {
            source: Source::choose(Variables(&|name| std::env::var(name).ok())),
            authority: authority.to_owned(),
            http,
            slots: Mutex::default(),
            subscription_in_tenant: OnceCell::new(),
        }
    }

    pub(super) async fn token(&self, audience: &str, account: &Account) -> Result<Token, Failure> {
        let slot = self.slot(audience, account);
        let mut slot = slot.lock().await;
        if let Some(token) = slot.token.as_ref().filter(|token| token.lasts(RENEW_BEFORE_EXPIRY)) {
            return Ok(token.clone());
        }
        let failure = match &slot.refusal {
            Some((at, refusal)) if at.elapsed() < REFUSAL_STANDS => refusal.clone(),
            _ => match self.fetch(audience, account).await {
                Ok(token) => return Ok(slot.token.insert(token).clone()),
                Err(failure) => {
                    slot.refusal =
                        (failure.kind != FailureKind::Unreachable).then(|| (Instant::now(), failure.clone()));
                    failure
                }
            },
        };
        slot.token.clone().filter(|token| token.lasts(SignedDuration::ZERO)).ok_or(failure)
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

    /// Drops a token that a service refused, unless another call has replaced it already.
    pub(super) async fn forget(&self, audience: &str, account: &Account, refused: &Token) {
        let slot = self.slot(audience, account);
        slot.lock().await.token.take_if(|held| held.secret.expose_secret() == refused.secret.expose_secret());
    }

    fn slot(&self, audience: &str, account: &Account) -> SharedSlot {
        let account = if matches!(self.source, Ok(Source::Az { .. })) { account.clone() } else { Account::Default };
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.entry((audience.to_owned(), account)).or_default().clone()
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
