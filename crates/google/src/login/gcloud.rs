//! A person's login, from gcloud, asked as GKE's own plugin asks it.

use jiff::Timestamp;
use kreach_cloud::cli::{self, CliError};
use kreach_cloud::helper::Job;
use kreach_net::{Failure, FailureKind};
use serde_json::Value;

use super::token::Token;

/// `None` if gcloud is not installed. The token is of whichever account gcloud is set to impersonate.
/// Unless it `must_be_new`, gcloud gives the one that it has stored.
pub(super) async fn token(must_be_new: bool) -> Result<Option<Token>, Failure> {
    let mut command = kreach_os::child::command("gcloud");
    let freshness = if must_be_new { "--force-auth-refresh" } else { "--min-expiry=300s" };
    command.args(["config", "config-helper", "--format=json", freshness, "--quiet"]);
    let printed = match cli::output_for(Job::Login, &mut command).await {
        Ok(printed) => printed,
        Err(CliError::NotInstalled) => return Ok(None),
        Err(CliError::Failed(failure)) if failure.kind == FailureKind::Unreachable => return Err(failure),
        Err(CliError::Failed(failure)) => return Err(failure.with_hint("run `gcloud auth login`")),
    };
    parse(&printed).map(Some).ok_or_else(|| {
        Failure::invalid("`gcloud config config-helper` printed no token").with_hint("check that it works by itself")
    })
}

fn parse(printed: &[u8]) -> Option<Token> {
    let printed: Value = serde_json::from_slice(printed).ok()?;
    let properties = &printed["configuration"]["properties"];
    let impersonated = properties["auth"]["impersonate_service_account"].as_str().and_then(|it| it.rsplit(',').next());
    let impersonated = impersonated.map(str::trim).filter(|account| !account.is_empty());
    let expires = printed["credential"]["token_expiry"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    Some(Token {
        secret: printed["credential"]["access_token"].as_str()?.into(),
        expires: expires.map(Into::into),
        email: impersonated.or(properties["core"]["account"].as_str()).map(str::to_owned),
    })
}
