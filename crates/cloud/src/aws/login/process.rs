//! Credentials that a program prints: a profile's `credential_process`, or the AWS CLI for an `aws login` session.

use aws_credential_types::Credentials;
use kreach_net::{Failure, FailureKind};
use serde::Deserialize;

use super::keys;
use crate::aws::config::split_words;
use crate::cli::{self, CliError};
use crate::helper::Job;

/// As with the AWS CLI, no shell is involved.
pub(super) async fn credentials(profile: &str, line: &str) -> Result<Credentials, Failure> {
    let whose = format!("the credential_process of the AWS profile `{profile}`");
    let words = split_words(line).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else {
        return Err(Failure::invalid(format!("{whose} is empty, or has an open quote")).with_hint("correct it"));
    };
    match cli::output_for(Job::LoginThatMayAsk, kreach_os::child::command(program).args(arguments)).await {
        Ok(printed) => parse(&whose, &printed),
        Err(CliError::NotInstalled) => Err(Failure::denied(format!("{whose} runs `{program}`, which was not found"))
            .with_hint("put it on the PATH; for `~`, variables or pipes, write the line as `sh -c '…'`")),
        Err(CliError::Failed(failure)) => {
            let failure = Failure { message: format!("cannot get AWS credentials: {}", failure.message), ..failure };
            Err(failure.with_hint(format!("run {whose} by hand")))
        }
    }
}

/// Only the AWS CLI can renew such a session.
pub(super) async fn console_credentials(profile: &str) -> Result<Credentials, Failure> {
    let mut command = kreach_os::child::command("aws");
    command.args(["configure", "export-credentials", "--format=process", &format!("--profile={profile}")]);
    let printed = cli::output_for(Job::Login, &mut command).await.map_err(|error| match error {
        CliError::NotInstalled => {
            Failure::denied(format!("the profile `{profile}` uses `aws login`, which needs the AWS CLI"))
                .with_hint("put `aws` on the PATH")
        }
        CliError::Failed(failure) if failure.kind == FailureKind::Unreachable => failure,
        CliError::Failed(failure) => failure.with_hint("run `aws login` again"),
    })?;
    parse("`aws configure export-credentials`", &printed)
}

fn parse(whose: &str, printed: &[u8]) -> Result<Credentials, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct ProcessOutput {
        version: u32,
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        expiration: Option<String>,
    }
    // serde's own message could quote a key.
    let keys =
        serde_json::from_slice::<ProcessOutput>(printed).ok().filter(|keys| keys.version == 1).ok_or_else(|| {
            Failure::denied(format!("{whose} printed no credentials"))
                .with_hint("it must print JSON with \"Version\": 1, AccessKeyId and SecretAccessKey")
        })?;
    let expiry = keys.expiration.map(|text| keys::expiry(whose, &text)).transpose()?;
    let token = keys.session_token.filter(|token| !token.is_empty());
    Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, token, expiry.map(Into::into), "process"))
}
