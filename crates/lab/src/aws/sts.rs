//! STS, and the one call of IAM Identity Center that exchanges an SSO login for keys.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::json;

use super::{ACCOUNT, Call, Keys, Service};
use crate::serve::{self, Response, header};

/// The only web identity token and SSO access token that are accepted.
const VALID_LOGIN: &str = "valid-login";
const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Sts;

impl Service for Sts {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async { sso(call).or_else(|| sts(call)) })
    }
}

fn sts(call: &Call) -> Option<Response> {
    let action = call.parameter("Action")?;
    let result = match (&*call.service, &*action) {
        ("sts", "GetCallerIdentity") => {
            format!("<Arn>{}</Arn><UserId>AIDALAB</UserId><Account>{ACCOUNT}</Account>", call.caller_arn())
        }
        ("", "AssumeRoleWithWebIdentity") if call.parameter("WebIdentityToken")?.trim() != VALID_LOGIN => {
            return Some(call.error(400, "InvalidIdentityToken", "The web identity token is not valid"));
        }
        ("sts", "AssumeRole") | ("", "AssumeRoleWithWebIdentity") => {
            let keys =
                session(call, call.parameter("RoleArn")?.rsplit('/').next()?, &call.parameter("RoleSessionName")?);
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

fn sso(call: &Call) -> Option<Response> {
    if call.request.uri().path() != "/federation/credentials" {
        return None;
    }
    if header(&call.request, "x-amz-sso_bearer_token") != Some(VALID_LOGIN) {
        return Some(call.error(401, "UnauthorizedException", "Session token not found or invalid"));
    }
    let keys = session(call, &format!("AWSReservedSSO_{}_0123456789abcdef", call.parameter("role_name")?), "sso-user");
    let credentials = json!({
        "accessKeyId": keys.id,
        "secretAccessKey": keys.secret,
        "sessionToken": keys.token,
        "expiration": keys.expires?.as_millisecond(),
    });
    Some(serve::json(200, &json!({ "roleCredentials": credentials })))
}

fn session(call: &Call, role: &str, name: &str) -> Keys {
    call.account.issue_keys(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{name}"), Some(HOUR))
}
