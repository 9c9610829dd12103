//! Where an AWS caller gets credentials, and when they are renewed.

use std::pin::Pin;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use kreach_net::Failure;

use crate::cache::{Expiring, ExpiringCache};

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(120);
/// Keys with no expiry may still be temporary ones that a login tool rewrites, so they are read again this often.
const REREAD_AFTER: Duration = Duration::from_secs(60);

/// Boxed, because a role's credentials come from a call that needs credentials itself.
pub(super) type CredentialsFuture<'a> = Pin<Box<dyn Future<Output = Result<Credentials, Failure>> + Send + 'a>>;

/// How a caller gets credentials.
pub(super) trait Login: Send + Sync + 'static {
    fn fetch(&self) -> CredentialsFuture<'_>;
}

impl Login for Credentials {
    fn fetch(&self) -> CredentialsFuture<'_> {
        Box::pin(async { Ok(self.clone()) })
    }
}

pub(super) struct CredentialCache {
    login: Box<dyn Login>,
    cache: ExpiringCache<Credentials>,
}

impl CredentialCache {
    pub(super) fn new(login: impl Login) -> Self {
        Self { login: Box::new(login), cache: ExpiringCache::new(Duration::ZERO) }
    }

    pub(super) async fn get(&self) -> Result<Credentials, Failure> {
        self.cache.get(self.fetch()).await
    }

    pub(super) async fn forget(&self) {
        self.cache.forget_if(|_| true).await;
    }

    async fn fetch(&self) -> Result<Expiring<Credentials>, Failure> {
        let started = SystemTime::now();
        let credentials = self.login.fetch().await?;
        let expires_at = credentials.expiry();
        let renew_at = expires_at.map_or(started + REREAD_AFTER, |expiry| expiry - RENEW_BEFORE_EXPIRY);
        Ok(Expiring { value: credentials, renew_at, expires_at })
    }
}
