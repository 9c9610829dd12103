//! Assumes roles at STS. The SDK's provider cannot send an MFA code, and its errors do not tell which login failed.

use std::path::Path;

use aws_credential_types::Credentials;
use jiff::Timestamp;
use kreach_input::Text;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize};

use super::{keys, refused_login};
use crate::aws::config::Profile;
use crate::aws::sts::{self, STS};
use crate::aws::{Aws, AwsError, Operation};
use crate::variable;

/// In characters, as STS allows.
const SESSION_NAME_LENGTH: std::ops::RangeInclusive<usize> = 2..=64;

#[derive(Default)]
pub(super) struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<String>,
    pub duration_seconds: Option<i64>,
    pub mfa_serial: Option<String>,
}

/// What STS grants, which is also how the AWS CLI caches it.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct AssumedRole {
    credentials: Keys,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    #[serde(deserialize_with = "time")]
    expiration: Timestamp,
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    keys::parse_time(&String::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a time"))
}

impl AssumedRole {
    pub(super) fn expires(&self) -> Timestamp {
        self.credentials.expiration
    }

    pub(super) fn credentials(self) -> Credentials {
        let Keys { access_key_id, secret_access_key, session_token, expiration } = self.credentials;
        Credentials::new(access_key_id, secret_access_key, Some(session_token), Some(expiration.into()), "STS")
    }
}

impl Role {
    pub(super) fn of(profile: Profile<'_>) -> Self {
        let get = |key| profile.get(key).map(str::to_owned);
        Self {
            arn: get("role_arn").unwrap_or_default(),
            session_name: get("role_session_name").filter(|name| !name.is_empty()),
            external_id: get("external_id"),
            // The AWS CLI too ignores what is not a number.
            duration_seconds: get("duration_seconds").and_then(|seconds| seconds.parse().ok()),
            mfa_serial: get("mfa_serial"),
        }
    }

    pub(super) async fn assume(&self, caller: &Aws, mfa_code: Option<&SecretString>) -> Result<AssumedRole, Failure> {
        let (operation, hint) = match mfa_code {
            // A code is good only once.
            Some(_) => {
                (Operation::write(STS, "AssumeRole", &self.arn), "try the next code, and check the role's trust policy")
            }
            None => (
                Operation::read(STS, "AssumeRole", &self.arn),
                "the role's trust policy must admit the caller, and the caller needs sts:AssumeRole on it",
            ),
        };
        let proof = mfa_code.map(|code| ("TokenCode", code.expose_secret().trim()));
        self.call(caller, &operation, proof).await.map_err(|error| refused_login(error, hint))
    }

    /// The token is read each time, because the kubelet replaces it.
    pub(super) async fn assume_with_web_identity(&self, anonymous: &Aws, file: &Path) -> Result<Credentials, Failure> {
        let token = Text::read(file).map_err(|error| {
            Failure::denied(format!("cannot read the AWS web identity token: {error}"))
                .with_hint("check AWS_WEB_IDENTITY_TOKEN_FILE, or web_identity_token_file in the profile")
        })?;
        let operation = Operation::read(STS, "AssumeRoleWithWebIdentity", &self.arn);
        match self.call(anonymous, &operation, Some(("WebIdentityToken", token.as_str().trim()))).await {
            Ok(grant) => Ok(grant.credentials()),
            // STS could not reach the token's issuer. That is transient.
            Err(error) if error.code() == Some("IDPCommunicationError") => {
                Err(Failure::unreachable(Failure::from(error).message).with_hint("try again shortly"))
            }
            Err(error) => {
                Err(refused_login(error, "the token must be current, and the role must trust its issuer and subject"))
            }
        }
    }

    async fn call(
        &self,
        aws: &Aws,
        operation: &Operation,
        proof: Option<(&str, &str)>,
    ) -> Result<AssumedRole, AwsError> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "AssumeRoleResult", alias = "AssumeRoleWithWebIdentityResult")]
            grant: AssumedRole,
        }
        // The AWS CLI's default, which trust policies and Kubernetes usernames may be written for.
        let default_name = || format!("botocore-session-{}", Timestamp::now().as_second());
        let optional = [
            ("RoleArn", Some(self.arn.clone())),
            ("RoleSessionName", Some(self.session_name.clone().unwrap_or_else(default_name))),
            ("ExternalId", self.external_id.clone()),
            ("DurationSeconds", self.duration_seconds.map(|seconds| seconds.to_string())),
            ("SerialNumber", self.mfa_serial.clone()),
        ];
        let given = optional.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let parameters: Vec<_> = given.chain(proof.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect();
        let reply: Reply = aws.query(operation, sts::VERSION, &parameters).await?;
        Ok(reply.grant)
    }
}

/// The caller's own user or session name, so that audit logs and `{{SessionName}}` tell a role's users apart.
pub(super) async fn session_name_for(caller: &Aws) -> Result<String, Failure> {
    if let Some(name) = variable("AWS_ROLE_SESSION_NAME") {
        return Ok(name);
    }
    let arn = sts::caller_identity(caller).await?.arn;
    let name = arn.rsplit(['/', ':']).next().filter(|name| SESSION_NAME_LENGTH.contains(&name.len()));
    Ok(name.unwrap_or("kreach").to_owned())
}
