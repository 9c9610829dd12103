//! Gets AWS credentials: [`chain`] chooses a source as the AWS CLI would, and the other modules each fetch from one.

mod chain;
mod keys;
mod mfa;
mod process;
mod role;
#[cfg_attr(not(feature = "aws-sdk"), path = "without_sdk.rs")]
mod sdk;
mod sso;

use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use chain::Source;
use futures_util::FutureExt;
use kreach_net::{Dial, Failure, FailureKind};
pub use mfa::MfaPrompt;
use role::Role;

use super::config::Config;
use super::credentials::{CredentialsFuture, Login};
use super::{Aws, AwsError, AwsSettings};

const HOW_TO_LOG_IN: &str = "set AWS_PROFILE or the AWS_ACCESS_KEY_ID variables, or give `profile` in kreach.yaml";

impl Aws {
    /// Reads settings only: credentials are fetched at the first call.
    pub async fn load(settings: &AwsSettings, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        Self::load_with_prompt(settings, dial, None).await
    }

    /// The same, with a way to ask for the code of a profile that has an `mfa_serial`.
    pub async fn load_with_prompt(
        settings: &AwsSettings,
        dial: Arc<dyn Dial>,
        prompt: Option<MfaPrompt>,
    ) -> Result<Self, Failure> {
        let anonymous = Self::anonymous(Config::read(settings.profile.as_deref())?, dial)?;
        let region = match settings.region.clone().or_else(|| anonymous.config.region()) {
            Some(region) => region,
            // Boxed, since the SDK's future is too deep for the compiler to carry into every caller.
            None => sdk::instance_region(&anonymous).boxed().await?.ok_or_else(|| {
                Failure::invalid("no AWS region is set").with_hint("give `region`, or set AWS_REGION")
            })?,
        };
        let anonymous = anonymous.in_region(&region)?;
        let caller =
            anonymous.acting_as(Chain { anonymous: anonymous.clone(), profile: settings.profile.clone(), prompt });
        Ok(match &settings.role_arn {
            Some(role) => caller.assuming(role, None).await,
            None => caller,
        })
    }

    /// The profile that logs in. `None` where variables outrank it.
    pub fn profile(&self) -> Result<Option<&str>, Failure> {
        Ok(chain::from_variables(&self.config)?.is_none().then(|| self.config.selected().name))
    }

    /// The caller that this one becomes by assuming `role`, in a session that is named for this one.
    pub async fn assuming(&self, role: &str, external_id: Option<&str>) -> Self {
        let external_id = external_id.map(str::to_owned);
        self.acting_as(GivenRole { caller: self.clone(), arn: role.to_owned(), external_id })
    }
}

/// Whether a variable or a file names a source of credentials, however faulty. If none does, only an instance's own
/// role can log in.
pub fn is_login_configured(profile: Option<&str>) -> bool {
    let source = Config::read(profile).and_then(|config| chain::choose(&config));
    !matches!(source, Ok(Source::Instance))
}

/// The login that the variables and files describe.
struct Chain {
    /// Has the region and endpoints to log in at.
    anonymous: Aws,
    profile: Option<String>,
    prompt: Option<MfaPrompt>,
}

impl Login for Chain {
    fn fetch(&self) -> CredentialsFuture<'_> {
        Box::pin(async {
            // Read each time, because login tools rewrite the files.
            let source = chain::choose(&Config::read(self.profile.as_deref())?)?;
            source.fetch(&self.anonymous, self.prompt.as_ref()).await
        })
    }
}

/// A role that kreach was told to assume, on top of another login.
struct GivenRole {
    caller: Aws,
    arn: String,
    external_id: Option<String>,
}

impl Login for GivenRole {
    fn fetch(&self) -> CredentialsFuture<'_> {
        Box::pin(async {
            let session_name = Some(role::session_name_for(&self.caller).await?);
            let role =
                Role { arn: self.arn.clone(), external_id: self.external_id.clone(), session_name, ..Role::default() };
            Ok(role.assume(&self.caller, None).await?.credentials())
        })
    }
}

impl Source {
    fn fetch<'a>(&'a self, aws: &'a Aws, prompt: Option<&'a MfaPrompt>) -> CredentialsFuture<'a> {
        Box::pin(async move {
            match self {
                Self::Keys(keys) => Ok(keys.clone()),
                Self::Role { profile, role, source } => {
                    let caller = async { Ok(aws.acting_as(source.fetch(aws, prompt).await?)) };
                    match &role.mfa_serial {
                        Some(serial) => mfa::credentials(profile, role, serial, caller, prompt).await,
                        None => Ok(role.assume(&caller.await?, None).await?.credentials()),
                    }
                }
                Self::WebIdentity { role, token_file } => role.assume_with_web_identity(aws, token_file).await,
                Self::Sso(sso) => sso.credentials(aws).await,
                Self::Console { profile } => process::console_credentials(profile).await,
                Self::Process { profile, command } => process::credentials(profile, command).await,
                Self::Container => sdk::container_credentials(aws).await,
                Self::Instance => sdk::instance_credentials(aws).await,
            }
        })
    }
}

/// Reports any refusal by a login service as a denied login with `hint`, unless the error has a more specific cause.
fn refused_login(error: AwsError, hint: &str) -> Failure {
    let is_explained = error.refusal().is_none_or(|refusal| refusal.blames_credentials());
    match Failure::from(error) {
        failure if is_explained || failure.kind == FailureKind::Unreachable => failure,
        failure => Failure::denied(failure.message).with_hint(hint),
    }
}

/// Where the AWS CLI keeps `key`, in its cache `cli` or `sso`.
fn cache_file(cache: &str, key: &str) -> Option<PathBuf> {
    let name = hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes()));
    Some(std::env::home_dir()?.join(format!(".aws/{cache}/cache/{name}.json")))
}

/// A profile's name as it is typed in a shell.
fn quoted(profile: &str) -> String {
    shlex::try_quote(profile).unwrap_or_default().into_owned()
}
