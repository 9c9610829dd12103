//! A person's login, from the Azure CLI. The account is named on each call, so `az`'s own settings never change.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use kreach_net::{Failure, FailureKind};
use secrecy::SecretString;
use serde::Deserialize;
use uuid::Uuid;

use super::{Account, Token};
use crate::cli::{self, CliError};
use crate::helper::Job;

const NOT_INSTALLED: &str = "no Azure credentials were found";
/// What `az` says when nobody has logged in. For a login that has expired it has other words.
const NOT_LOGGED_IN: &str = "Please run 'az login' to setup account";

pub(super) fn means_no_login(failure: &Failure) -> bool {
    failure.message == NOT_INSTALLED || failure.message.contains(NOT_LOGGED_IN)
}

pub(super) async fn token(audience: &str, account: &Account, tenant: Option<&str>) -> Result<Token, Failure> {
    let selector = match account {
        Account::Subscription(subscription) => Some(format!("--subscription={subscription}")),
        Account::Tenant(tenant) => Some(format!("--tenant={tenant}")),
        Account::Default => tenant.map(|tenant| format!("--tenant={tenant}")),
    };
    parse(&get_access_token(audience, selector).await?, TimeZone::system()).ok_or_else(no_token)
}

/// The current subscription, which must be one of `tenant`. Given `--tenant`, `az` would print none.
pub(super) async fn subscription_in(tenant: &str, audience: &str) -> Result<Option<String>, Failure> {
    #[derive(Deserialize)]
    struct AzOutput {
        subscription: Option<String>,
        tenant: Option<String>,
    }
    let printed: AzOutput = serde_json::from_slice(&get_access_token(audience, None).await?).map_err(|_| no_token())?;
    // A tenant that is named by its domain cannot be compared.
    match printed.tenant.filter(|_| Uuid::parse_str(tenant).is_ok()) {
        Some(current) if !current.eq_ignore_ascii_case(tenant) => Err(Failure::invalid(format!(
            "the current subscription of `az` is in the tenant {current}, not in {tenant}"
        ))
        .with_hint("give `subscription`, or set AZURE_SUBSCRIPTION_ID")),
        _ => Ok(printed.subscription),
    }
}

fn no_token() -> Failure {
    Failure::invalid("`az account get-access-token` printed no token").with_hint("check that it works by itself")
}

async fn get_access_token(audience: &str, selector: Option<String>) -> Result<Vec<u8>, Failure> {
    let mut command = kreach_os::child::command("az");
    command.args(["account", "get-access-token", "--output=json", &format!("--scope={audience}/.default")]);
    match cli::output_for(Job::Login, command.args(selector)).await {
        Ok(printed) => Ok(printed),
        Err(CliError::NotInstalled) => Err(Failure::denied(NOT_INSTALLED).with_hint(
            "install the Azure CLI and run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET",
        )),
        Err(CliError::Failed(failure)) if failure.kind == FailureKind::Unreachable => Err(failure),
        Err(CliError::Failed(failure)) => Err(failure.with_hint("run `az login`")),
    }
}

fn parse(printed: &[u8], local: TimeZone) -> Option<Token> {
    #[derive(Deserialize)]
    struct AzOutput {
        #[serde(rename = "accessToken")]
        token: SecretString,
        expires_on: Option<i64>,
        /// All that `az` gave before 2.54.
        #[serde(rename = "expiresOn")]
        expires_locally: Option<String>,
        subscription: Option<String>,
    }
    let printed: AzOutput = serde_json::from_slice(printed).ok()?;
    let expires = match printed.expires_on {
        Some(second) => Timestamp::from_second(second),
        None => local.to_timestamp(printed.expires_locally?.parse::<DateTime>().ok()?),
    };
    Some(Token { secret: printed.token, expires: expires.ok()?, subscription: printed.subscription })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_versions_give_the_same_expiry() {
        for printed in [
            r#"{"accessToken":"t","expiresOn":"2030-01-01 02:00:00.000000"}"#,
            r#"{"accessToken":"t","expiresOn":"","expires_on":1893456000}"#,
        ] {
            let token = parse(printed.as_bytes(), TimeZone::fixed(jiff::tz::offset(2))).unwrap();
            assert_eq!(token.expires.to_string(), "2030-01-01T00:00:00Z");
        }
    }
}
