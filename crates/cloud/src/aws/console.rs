//! The credentials of an `aws login` session, from the AWS CLI that made it.

use aws_credential_types::Credentials;
use jiff::Timestamp;
use kreach_net::{Failure, FailureKind};
use serde::Deserialize;
use tokio::process::Command;

use crate::cli::{self, CliError};
use crate::helper::Job;

/// The format of a `credential_process`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Exported {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<Timestamp>,
}

pub(super) async fn credentials(profile: &str) -> Result<Credentials, Failure> {
    let mut command = Command::new("aws");
    command.args(["configure", "export-credentials", "--format=process", &format!("--profile={profile}")]);
    let printed = cli::output_for(Job::Login, &mut command).await.map_err(|error| match error {
        CliError::NotInstalled => {
            Failure::denied(format!("the profile `{profile}` uses `aws login`, which needs the AWS CLI"))
                .with_hint("put `aws` on the PATH")
        }
        CliError::Failed(failure) if failure.kind == FailureKind::Unreachable => failure,
        CliError::Failed(failure) => failure.with_hint("run `aws login` again"),
    })?;
    // serde's own message could quote a key.
    let keys: Exported = serde_json::from_slice(&printed)
        .map_err(|_| Failure::invalid("`aws configure export-credentials` printed no credentials"))?;
    let expiry = keys.expiration.map(Into::into);
    Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, keys.session_token, expiry, "aws login"))
}
