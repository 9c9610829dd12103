//! Keeps credentials until they near their end.

use std::pin::Pin;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use kreach_net::Failure;
use tokio::sync::Mutex;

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
    /// With the time to renew them.
    current: Mutex<Option<(Credentials, SystemTime)>>,
}

impl CredentialCache {
    pub(super) fn new(login: impl Login) -> Self {
        Self { login: Box::new(login), current: Mutex::new(None) }
    }

    pub(super) async fn get(&self) -> Result<Credentials, Failure> {
        let mut current = self.current.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = current.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(credentials.clone());
        }
        match self.login.fetch().await {
            Ok(credentials) => {
                let renew_at = credentials.expiry().map_or(now + REREAD_AFTER, |expiry| expiry - RENEW_BEFORE_EXPIRY);
                Ok(current.insert((credentials, renew_at)).0.clone())
            }
            Err(failure) => {
                let held = current.as_ref().map(|(credentials, _)| credentials.clone());
                held.filter(|held| held.expiry().is_none_or(|expiry| expiry > now)).ok_or(failure)
            }
        }
    }

    pub(super) async fn forget(&self) {
        *self.current.lock().await = None;
    }
}
