//! Keeps credentials until they near their end, and says how to get new ones when the chain has none.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use kreach_net::{Failure, causes};
use tokio::sync::Mutex;

use super::profiles::SignIn;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(120);
/// Keys that state no expiry may still be temporary ones, which a login tool rewrites.
const REREAD_AFTER: Duration = Duration::from_secs(60);

pub(super) struct CredentialCache {
    pub(super) provider: SharedCredentialsProvider,
    sign_in: Option<SignIn>,
    /// With the time to renew them.
    current: Mutex<Option<(Credentials, SystemTime)>>,
}

impl CredentialCache {
    pub(super) fn new(provider: SharedCredentialsProvider, sign_in: Option<SignIn>) -> Self {
        Self { provider, sign_in, current: Mutex::new(None) }
    }

    pub(super) async fn get(&self) -> Result<Credentials, Failure> {
        let mut current = self.current.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = current.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(credentials.clone());
        }
        match self.provider.provide_credentials().await {
            Ok(credentials) => {
                let renew_at = credentials.expiry().map_or(now + REREAD_AFTER, |expiry| expiry - RENEW_BEFORE_EXPIRY);
                Ok(current.insert((credentials, renew_at)).0.clone())
            }
            Err(error) => {
                let held = current.as_ref().map(|(credentials, _)| credentials.clone());
                held.filter(|held| held.expiry().is_none_or(|expiry| expiry > now)).ok_or_else(|| self.explain(&error))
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
        match (&self.sign_in, error) {
            (Some(SignIn::Sso(profile)), _) => {
                Failure::denied(format!("the AWS SSO login is missing or has expired: {}", root(error)))
                    .with_hint(format!("run `aws sso login --profile {profile}`"))
            }
            (Some(SignIn::Mfa(profile)), _) => {
                Failure::denied(format!("cannot get AWS credentials without an MFA code: {}", root(error))).with_hint(
                    format!(
                        "kreach asks for none; name no profile, and first run \
                     `eval \"$(aws configure export-credentials --profile {profile} --format env)\"`"
                    ),
                )
            }
            (_, CredentialsError::CredentialsNotLoaded(_)) => Failure::denied("no AWS credentials were found")
                .with_hint("set AWS_PROFILE or the AWS_ACCESS_KEY_ID variables, or give `profile` in kreach.yaml"),
            _ => Failure::denied(format!("cannot get AWS credentials: {}", causes(error)))
                .with_hint("check that `aws sts get-caller-identity` works with the same profile and role"),
        }
    }
}

fn root(error: &CredentialsError) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
