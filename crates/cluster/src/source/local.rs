//! A cluster as clients see it through the local TLS front: at a local name, under a local CA, and open only to tokens.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use kreach_front::LocalIdentity;
use kreach_net::tls::Trust;
use kreach_net::{Failure, Target};
use kreach_os::lock;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::{ApiServer, Credential, REST_AFTER_REFUSAL, Source};

/// Far more tokens than can still be valid at once.
const REMEMBERED_TOKENS: usize = 256;

/// Wraps the cluster's real source.
pub(crate) struct LocalSource {
    pub identity: LocalIdentity,
    pub(crate) route_timeout: Duration,
    source: Arc<dyn Source>,
    real_server: Mutex<Option<Target>>,
    credential: tokio::sync::Mutex<Option<Credential>>,
    /// Digests of the tokens handed out.
    issued: Mutex<VecDeque<Vec<u8>>>,
    /// When a refused token was last discarded.
    discarded: Mutex<Option<Instant>>,
}

impl LocalSource {
    pub(crate) fn new(source: Arc<dyn Source>, identity: LocalIdentity, route_timeout: Duration) -> Self {
        Self {
            identity,
            route_timeout,
            source,
            real_server: Mutex::default(),
            credential: Default::default(),
            issued: Mutex::default(),
            discarded: Mutex::default(),
        }
    }

    /// What to tell a client that asks for the API server by its real name, if `target` is that.
    pub(crate) fn refuse_real_name(&self, target: &Target) -> Option<Failure> {
        (lock(&self.real_server).as_ref() == Some(target)).then(|| {
            Failure::rejected(format!("{target} cannot be reached by its own name and CA over a `lambda` hop"))
                .with_hint(
                    "remove `host`, `cluster_ca_certificate` and the login from the provider block, and kreach fills \
                 them in; or use an `ssm` hop",
                )
        })
    }

    pub(crate) async fn real_server(&self) -> Result<Target, Failure> {
        let known = lock(&self.real_server).clone();
        match known {
            Some(target) => Ok(target),
            None => Ok(self.look_up().await?.target),
        }
    }

    /// Whether the cluster has been replaced by one at another address.
    pub(crate) async fn has_moved(&self) -> bool {
        let before = lock(&self.real_server).clone();
        self.look_up().await.is_ok_and(|now| Some(now.target) != before)
    }

    async fn look_up(&self) -> Result<ApiServer, Failure> {
        let real = self.source.server().await?;
        if real.url.parse().is_ok_and(|url: http::Uri| url.path() != "/") {
            return Err(Failure::invalid("a `lambda` hop cannot lead to an API server whose URL has a path"));
        }
        *lock(&self.real_server) = Some(real.target.clone());
        Ok(real)
    }

    fn issued(&self, token: &str) -> bool {
        lock(&self.issued).contains(&fingerprint(token))
    }

    /// If that fails, the old token stays, and the API server decides whether it is still good.
    pub(crate) async fn renew_token(&self, headers: &mut HeaderMap) {
        if bearer_token(headers).is_some_and(|token| self.issued(token))
            && let Ok(Some(Credential { token: Some(current), .. })) = self.credential().await
            && let Ok(value) = format!("Bearer {}", current.expose_secret()).parse()
        {
            headers.insert(AUTHORIZATION, value);
        }
    }

    /// After a 401. Returns whether the token was one that kreach handed out, and there is now another.
    pub(crate) async fn replace_refused_token(&self, headers: &mut HeaderMap) -> bool {
        let Some(refused) = bearer_token(headers).map(str::to_owned) else { return false };
        let mut held = self.credential.lock().await;
        let current = held.as_ref().and_then(|credential| credential.token.as_ref());
        let has_rested = lock(&self.discarded).is_none_or(|at| at.elapsed() > REST_AFTER_REFUSAL);
        if has_rested && current.is_some_and(|token| token.expose_secret() == refused) {
            *lock(&self.discarded) = Some(Instant::now());
            *held = None;
        }
        drop(held);
        self.renew_token(headers).await;
        bearer_token(headers) != Some(&refused)
    }
}

#[async_trait]
impl Source for LocalSource {
    async fn server(&self) -> Result<ApiServer, Failure> {
        let ApiServer { namespace, impersonation, own_context, .. } = self.look_up().await?;
        let local = ApiServer::new(&self.identity.host, Trust::Bundle(self.identity.authority.clone().into()))?;
        Ok(ApiServer { namespace, impersonation, own_context, ..local })
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        let mut held = self.credential.lock().await;
        if held.as_ref().is_none_or(Credential::is_stale) {
            *held = self.source.credential().await?;
        }
        if held.as_ref().is_some_and(|credential| credential.certificate.is_some()) {
            return Err(Failure::invalid("the user has a client certificate, which cannot cross a `lambda` hop")
                .with_hint("log in with a token, or use an `ssm` hop"));
        }
        let token = held.as_ref().and_then(|credential| credential.token.as_ref()).map(ExposeSecret::expose_secret);
        if let Some(token) = token.filter(|token| !self.issued(token)) {
            let mut issued = lock(&self.issued);
            issued.push_front(fingerprint(token));
            issued.truncate(REMEMBERED_TOKENS);
        }
        Ok(held.clone())
    }

    async fn forget_credential(&self) {
        *self.credential.lock().await = None;
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")
}

fn fingerprint(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}
