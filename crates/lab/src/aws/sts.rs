//! STS, and the calls of IAM Identity Center that renew an SSO login and exchange it for keys.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::json;

use super::{ACCOUNT, Call, Keys, Service};
use crate::serve::{self, Response, header};

/// The only web identity token and SSO access token that are accepted.
const VALID_LOGIN: &str = "valid-login";
const VALID_REFRESH_TOKEN: &str = "valid-refresh";
const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Sts;

impl Service for Sts {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async { sso(call).or_else(|| oidc(call)).or_else(|| sts(call)) })
    }
}

fn sts(call: &Call) -> Option<Response> {
    let action = call.parameter("Action")?;
    let result = match (&*call.service, &*action) {
        ("sts", "GetCallerIdentity") => {
            let account = call.account.id_in(call.caller_arn());
            format!("<Arn>{}</Arn><UserId>AIDALAB</UserId><Account>{account}</Account>", call.caller_arn())
        }
        ("", "AssumeRoleWithWebIdentity") if call.parameter("WebIdentityToken")?.trim() != VALID_LOGIN => {
            return Some(call.error(400, "InvalidIdentityToken", "The web identity token is not valid"));
        }
        ("sts", "AssumeRole") | ("", "AssumeRoleWithWebIdentity") => {
            let arn = call.parameter("RoleArn")?;
            let name = call.parameter("RoleSessionName")?;
            let role = arn.rsplit('/').next()?;
            if let Some(refusal) = refuse_role(call, role, &name) {
                return Some(refusal);
            }
            let keys = session(call, &call.account.id_in(&arn), role, &name);
            format!(
                "<Credentials><AccessKeyId>{}</AccessKeyId><SecretAccessKey>{}</SecretAccessKey>\
                 <SessionToken>{}</SessionToken><Expiration>{:.0}</Expiration></Credentials>\
                 <AssumedRoleUser><AssumedRoleId>AROALAB</AssumedRoleId><Arn>{}</Arn></AssumedRoleUser>",
                keys.id, keys.secret, keys.token?, keys.expires?, keys.arn
            )
        }
        _ => return None,
    };
    let namespace = r#"xmlns="https://sts.amazonaws.com/doc/2011-06-15/""#;
    let body = format!("<{action}Response {namespace}><{action}Result>{result}</{action}Result></{action}Response>");
    Some(serve::reply(200, "text/xml", body))
}

fn refuse_role(call: &Call, role: &str, session_name: &str) -> Option<Response> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_+=,.@-".contains(&byte);
    if !(2..=64).contains(&session_name.len()) || !session_name.bytes().all(is_allowed) {
        return Some(call.error(400, "ValidationError", "Value at 'roleSessionName' failed to satisfy constraint"));
    }
    let (unmet, _) =
        call.account.conditions(role).into_iter().find(|(name, value)| call.parameter(name).as_ref() != Some(value))?;
    let message = match call.parameter("TokenCode") {
        Some(_) if unmet == "TokenCode" => {
            "MultiFactorAuthentication failed with invalid MFA one time pass code.".to_owned()
        }
        _ => format!("User: {} is not authorized to perform: sts:AssumeRole", call.caller_arn()),
    };
    Some(call.error(403, "AccessDenied", &message))
}

fn oidc(call: &Call) -> Option<Response> {
    if call.request.uri().path() != "/token" {
        return None;
    }
    let input = call.json();
    Some(if input["grantType"] == "refresh_token" && input["refreshToken"] == VALID_REFRESH_TOKEN {
        serve::json(200, &json!({ "accessToken": VALID_LOGIN, "tokenType": "Bearer", "expiresIn": HOUR.as_secs() }))
    } else {
        call.error(400, "InvalidGrantException", "Invalid refresh token provided")
    })
}

fn sso(call: &Call) -> Option<Response> {
    if call.request.uri().path() != "/federation/credentials" {
        return None;
    }
    if header(&call.request, "x-amz-sso_bearer_token") != Some(VALID_LOGIN) {
        return Some(call.error(401, "UnauthorizedException", "Session token not found or invalid"));
    }
    if call.parameter("account_id")? != ACCOUNT {
        return Some(call.error(403, "ForbiddenException", "No access"));
    }
    let keys = session(
        call,
        ACCOUNT,
        &format!("AWSReservedSSO_{}_0123456789abcdef", call.parameter("role_name")?),
        "sso-user",
    );
    let credentials = json!({
        "accessKeyId": keys.id,
        "secretAccessKey": keys.secret,
        "sessionToken": keys.token,
        "expiration": keys.expires?.as_millisecond(),
    });
    Some(serve::json(200, &json!({ "roleCredentials": credentials })))
}

fn session(call: &Call, account: &str, role: &str, name: &str) -> Keys {
    call.account.issue_keys(&format!("arn:aws:sts::{account}:assumed-role/{role}/{name}"), Some(HOUR))
}
