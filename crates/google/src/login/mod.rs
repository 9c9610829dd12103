//! Who the caller is, and a token that says so.

mod external;
mod file;
mod gcloud;
mod source;
mod stored;
mod token;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use file::Credentials;
use futures_util::future::BoxFuture;
use http::Request;
use kreach_cloud::cache::{Expiring, ExpiringCache};
use kreach_cloud::retry::send_with_retries;
use kreach_cloud::{path_segment, variable};
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Dial, Direct, Failure};
use secrecy::ExposeSecret;
use serde_json::Value;
use source::Source;
use stored::StoredLogin;
pub use token::Token;
pub(crate) use token::built;

use crate::error::Purpose;
use crate::properties;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(225);
/// For a token that does not say when it ends.
const REREAD_AFTER: Duration = Duration::from_secs(60);
const REMEMBER_REFUSAL_FOR: Duration = Duration::from_secs(5);

pub(crate) struct Login {
    source: Option<Source>,
    /// The accounts to act as in turn, of which the last makes the calls.
    impersonated: Vec<String>,
    quota_project: Option<String>,
    http: HttpClient,
    dial: Arc<dyn Dial>,
    cache: ExpiringCache<Token>,
    /// A service has refused the last token.
    was_refused: AtomicBool,
    has_had_a_token: AtomicBool,
    /// Whose the first token was, once that is known.
    email: OnceLock<String>,
}

impl Login {
    pub(crate) fn find(http: HttpClient, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        let source = Source::choose()?;
        tracing::debug!("the Google login comes from {}", source.as_ref().map_or("nowhere", Source::origin));
        // gcloud acts on its own setting by itself.
        let of_gcloud = properties::get("auth", "impersonate_service_account")?;
        let of_gcloud = of_gcloud.filter(|_| !matches!(source, Some(Source::Gcloud)));
        let chain = variable("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT").or(of_gcloud);
        let impersonated = chain.iter().flat_map(|chain| chain.split(',')).map(|it| it.trim().to_owned()).collect();

        let document = source.as_ref().map(Source::document).transpose()?.flatten();
        let document: Value = document.and_then(|(_, text)| serde_json::from_str(&text).ok()).unwrap_or_default();
        let quota_project =
            variable("GOOGLE_CLOUD_QUOTA_PROJECT").or(document["quota_project_id"].as_str().map(Into::into));
        Ok(Self {
            source,
            impersonated,
            quota_project,
            http,
            dial,
            cache: ExpiringCache::new(REMEMBER_REFUSAL_FOR),
            was_refused: AtomicBool::new(false),
            has_had_a_token: AtomicBool::new(false),
            email: OnceLock::new(),
        })
    }

    pub(crate) fn exists(&self) -> bool {
        self.source.is_some()
    }

    /// Whether the next call will have to wait for a login.
    pub(crate) fn is_starting(&self) -> bool {
        self.exists() && !self.has_had_a_token.load(Ordering::Relaxed)
    }

    pub(crate) fn quota_project(&self) -> Option<&str> {
        self.quota_project.as_deref()
    }

    pub(crate) fn token(&self) -> BoxFuture<'_, Result<Token, Failure>> {
        Box::pin(async move {
            let fetch = async {
                let token = self.impersonate(self.own_token().await?).await?;
                self.check_is_the_same_caller(&token)?;
                self.has_had_a_token.store(true, Ordering::Relaxed);
                let renewal = token.expires.and_then(|expires| expires.checked_sub(RENEW_BEFORE_EXPIRY));
                let renew_at = renewal.unwrap_or_else(|| SystemTime::now() + REREAD_AFTER);
                Ok(Expiring { expires_at: token.expires, renew_at, value: token })
            };
            self.cache.get(fetch).await
        })
    }

    /// gcloud's settings and a credentials file can change while a command runs.
    fn check_is_the_same_caller(&self, token: &Token) -> Result<(), Failure> {
        match token.email.as_ref().map(|now| (self.email.get_or_init(|| now.clone()), now)) {
            Some((first, now)) if first != now => {
                Err(Failure::denied(format!("the Google login was {first}, and is now {now}"))
                    .with_hint("change it back, or start kreach again; for an on-demand context, run `kreach stop`"))
            }
            _ => Ok(()),
        }
    }

    /// The fix for a token that is refused though it is new.
    pub(crate) fn renewal_hint(&self) -> String {
        match &self.source {
            Some(given @ (Source::Token(_) | Source::TokenFile(_))) => format!("renew or unset {}", given.origin()),
            source => {
                format!("log in again; the login comes from {}", source.as_ref().map_or("nowhere", Source::origin))
            }
        }
    }

    /// If the `refused` token is known, one that has replaced it already is kept.
    pub(crate) async fn forget(&self, refused: Option<&Token>) {
        let is_refused = |held: &Token| {
            let is_refused = refused.is_none_or(|it| it.secret.expose_secret() == held.secret.expose_secret());
            self.was_refused.fetch_or(is_refused, Ordering::Relaxed);
            is_refused
        };
        self.cache.forget_if(is_refused).await;
    }

    pub(crate) async fn email(&self) -> Result<String, Failure> {
        let token = self.token().await?;
        if let Some(email) = self.email.get() {
            return Ok(email.clone());
        }
        let request = Request::post("https://oauth2.googleapis.com/tokeninfo");
        let request = token::form(request, &[("access_token", token.secret.expose_secret())])?;
        let purpose = Purpose { action: "ask Google who the caller is".to_owned(), needs: "the scope userinfo.email" };
        let described: Value = purpose.read(&send_with_retries(&self.http, request).await?)?;
        described["email"].as_str().map(|email| self.email.get_or_init(|| email.to_owned()).clone()).ok_or_else(|| {
            Failure::invalid("the Google login has no email address")
                .with_hint("act as a service account, with GOOGLE_IMPERSONATE_SERVICE_ACCOUNT")
        })
    }

    async fn own_token(&self) -> Result<Token, Failure> {
        let none = || {
            Failure::denied("no Google Cloud credentials were found").with_hint(
                "run `gcloud auth login`, or set GOOGLE_APPLICATION_CREDENTIALS; on Google Cloud itself, set \
                 GCE_METADATA_HOST=metadata.google.internal",
            )
        };
        match self.source.as_ref().ok_or_else(none)? {
            Source::Token(secret) => Ok(Token::given(secret.expose_secret())),
            Source::TokenFile(path) => Ok(Token::given(&source::read(path)?)),
            Source::Gcloud => self.token_of_gcloud().await?.ok_or_else(none),
            Source::Metadata(host) => from_metadata_server(host).await,
            file => {
                let (origin, text) = file.document()?.ok_or_else(none)?;
                Credentials::parse(&origin, &text)?.token(&self.http, &self.dial).await
            }
        }
    }

    async fn token_of_gcloud(&self) -> Result<Option<Token>, Failure> {
        if let Some(StoredLogin { account, credentials }) = StoredLogin::find() {
            match credentials.token(&self.http, &self.dial).await {
                Ok(token) => return Ok(Some(Token { email: token.email.clone().or(Some(account)), ..token })),
                // Only gcloud holds the proof that an organisation's session limit asks for.
                Err(failure) => tracing::debug!("asking gcloud, since its stored login failed: {}", failure.message),
            }
        }
        gcloud::token(self.was_refused.swap(false, Ordering::Relaxed)).await
    }

    async fn impersonate(&self, own: Token) -> Result<Token, Failure> {
        let Some((last, between)) = self.impersonated.split_last() else { return Ok(own) };
        let name = |account: &str| format!("projects/-/serviceAccounts/{account}");
        let root = properties::endpoint("iamcredentials", "")?;
        let url = format!("{root}v1/{}:generateAccessToken", name(&path_segment(last)));
        own.impersonate(&self.http, &url, &between.iter().map(|account| name(account)).collect::<Vec<_>>()).await
    }
}

/// Never through a proxy, which would answer for another machine.
async fn from_metadata_server(host: &str) -> Result<Token, Failure> {
    let http = HttpClient::new(Connector::new(Arc::new(Direct), Trust::System.client_config()?));
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    let request = built(Request::get(url).header("metadata-flavor", "Google").body(Bytes::new()))?;
    Token::granted(&http, request, "a service account on this machine").await
}
