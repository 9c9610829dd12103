//! Keeps credentials until they near their end, and says how to get new ones when the chain has none.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use kreach_net::{Failure, causes};
use tokio::sync::Mutex;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(120);

pub(super) struct CredentialCache {
    pub(super) provider: SharedCredentialsProvider,
    /// The command that logs in again, when the profile uses SSO.
    sso_login: Option<String>,
    current: Mutex<Option<Credentials>>,
}

impl CredentialCache {
    pub(super) fn new(provider: SharedCredentialsProvider, sso_login: Option<String>) -> Self {
        Self { provider, sso_login, current: Mutex::new(None) }
    }

    pub(super) async fn get(&self) -> Result<Credentials, Failure> {
        let mut current = self.current.lock().await;
        let lasts = |credentials: &&Credentials, margin| {
            credentials.expiry().is_none_or(|expiry| expiry > SystemTime::now() + margin)
        };
        if let Some(credentials) = current.as_ref().filter(|held| lasts(held, RENEW_BEFORE_EXPIRY)) {
            return Ok(credentials.clone());
        }
        match self.provider.provide_credentials().await {
            Ok(credentials) => Ok(current.insert(credentials).clone()),
            Err(error) => {
                current.as_ref().filter(|held| lasts(held, Duration::ZERO)).cloned().ok_or_else(|| self.explain(&error))
            }
        }
    }

    pub(super) async fn forget(&self) {
        *self.current.lock().await = None;
    }

    fn explain(&self, error: &CredentialsError) -> Failure {
        if let Some(failure) = Failure::within(error) {
            return Failure { message: format!("cannot get AWS credentials: {}", failure.message), ..failure.clone() };
        }
        match (&self.sso_login, error) {
            (Some(login), _) => {
                Failure::denied(format!("the AWS SSO login is missing or has expired: {}", root(error)))
                    .with_hint(format!("run `{login}`"))
            }
            (None, CredentialsError::CredentialsNotLoaded(_)) => Failure::denied("no AWS credentials were found")
                .with_hint("set AWS_PROFILE or the AWS_ACCESS_KEY_ID variables, or give `profile` in kreach.yaml"),
            (None, _) => Failure::denied(format!("cannot get AWS credentials: {}", causes(error)))
                .with_hint("check that `aws sts get-caller-identity` works with the same profile and role"),
        }
    }
}

fn root(error: &CredentialsError) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
