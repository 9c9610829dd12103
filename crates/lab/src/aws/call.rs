//! One authenticated request, and errors in the form that its protocol uses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::account::Verdict;
use super::sigv4::{Claim, query_pairs};
use super::{Account, Keys};
use crate::serve::{self, Request, Response, header};

pub struct Call {
    pub request: Request,
    /// The signing name; empty for the few calls that AWS takes unsigned.
    pub service: String,
    pub region: String,
    pub caller: Option<Keys>,
    pub account: Arc<Account>,
    pub(super) loses_reply: AtomicBool,
}

impl Call {
    pub(super) fn authenticate(request: Request, account: Arc<Account>) -> Result<Self, Box<Response>> {
        let claim = Claim::of(&request);
        let (service, region) = claim.as_ref().map(|claim| (claim.service.clone(), claim.region.clone())).unzip();
        let service = service.unwrap_or_default();
        let region = region.unwrap_or_default();
        let mut call = Self { request, service, region, caller: None, account, loses_reply: false.into() };
        match claim.map(|claim| claim.verify(&call.request, &call.account)) {
            Some(Ok(keys)) => call.caller = Some(keys),
            Some(Err(code)) => return Err(call.error(403, call.credential_error(code), "bad credentials").into()),
            None if call.may_be_unsigned() => {}
            None => return Err(call.error(403, "MissingAuthenticationToken", "the request is not signed").into()),
        }
        Ok(call)
    }

    fn may_be_unsigned(&self) -> bool {
        let path = self.request.uri().path();
        self.parameter("Action").as_deref() == Some("AssumeRoleWithWebIdentity")
            || matches!(path, "/federation/credentials" | "/token")
            // The installable session-manager-plugin predates signed upgrades.
            || path.starts_with("/v1/data-channel/")
    }

    fn credential_error(&self, code: &'static str) -> &'static str {
        match code {
            "ExpiredToken" | "RequestExpired" if self.service == "ec2" => "RequestExpired",
            "RequestExpired" if self.service == "s3" => "RequestTimeTooSkewed",
            "RequestExpired" if self.speaks_xml() => "SignatureDoesNotMatch",
            _ if self.speaks_xml() => code,
            "InvalidClientTokenId" => "UnrecognizedClientException",
            "ExpiredToken" => "ExpiredTokenException",
            _ => "InvalidSignatureException",
        }
    }

    fn speaks_xml(&self) -> bool {
        self.service == "s3" || self.parameter("Action").is_some()
    }

    /// The operation's name, in the JSON and query protocols.
    pub fn action(&self) -> Option<String> {
        let target = header(&self.request, "x-amz-target").and_then(|target| target.rsplit('.').next());
        target.map(str::to_owned).or_else(|| self.parameter("Action"))
    }

    /// A value from the query or from a form body.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let is_form = header(&self.request, "content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
        let form = url::form_urlencoded::parse(if is_form { self.request.body() } else { b"" }).into_owned();
        form.chain(query_pairs(&self.request)).find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// The path's segments, unescaped.
    pub fn segments(&self) -> Vec<String> {
        let segments = self.request.uri().path().split('/').filter(|segment| !segment.is_empty());
        segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.request.body()).unwrap_or_default()
    }

    pub fn caller_arn(&self) -> &str {
        self.caller.as_ref().map_or("", |keys| &keys.arn)
    }

    /// Records the call, and gives the refusal if its action is denied or throttled.
    pub fn authorize(&self, action: &str, resource: &str) -> Option<Response> {
        let action = format!("{}:{action}", self.service);
        let denial =
            format!("User: {} is not authorized to perform: {action} on resource: {resource}", self.caller_arn());
        Some(match (self.account.judge(&action), &*self.service) {
            (Verdict::Allowed, _) => {
                self.loses_reply.store(self.account.loses_reply(&action), Ordering::Relaxed);
                return None;
            }
            (Verdict::Denied, "ec2") => self.error(403, "UnauthorizedOperation", &denial),
            (Verdict::Denied, _) if self.speaks_xml() => self.error(403, "AccessDenied", &denial),
            (Verdict::Denied, _) if self.action().is_some() => self.error(400, "AccessDeniedException", &denial),
            (Verdict::Denied, _) => self.error(403, "AccessDeniedException", &denial),
            (Verdict::Throttled, "ec2") => self.error(503, "RequestLimitExceeded", "Request limit exceeded."),
            (Verdict::Throttled, _) if self.speaks_xml() => self.error(400, "Throttling", "Rate exceeded"),
            (Verdict::Throttled, _) if self.action().is_some() => {
                self.error(400, "ThrottlingException", "Rate exceeded")
            }
            (Verdict::Throttled, _) => self.error(429, "TooManyRequestsException", "Rate exceeded"),
        })
    }

    pub fn error(&self, status: u16, code: &str, message: &str) -> Response {
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        match &*self.service {
            "ec2" => serve::reply(status, "text/xml", format!("<Response><Errors>{error}</Errors></Response>")),
            "s3" => serve::reply(status, "application/xml", error),
            _ if self.speaks_xml() => {
                serve::reply(status, "text/xml", format!("<ErrorResponse>{error}</ErrorResponse>"))
            }
            _ if self.action().is_some() => serve::json(status, &json!({ "__type": code, "message": message })),
            _ => {
                let mut response = serve::json(status, &json!({ "message": message }));
                response.headers_mut().extend(code.parse().ok().map(|code| (ERROR_TYPE, code)));
                response
            }
        }
    }
}

const ERROR_TYPE: http::HeaderName = http::HeaderName::from_static("x-amzn-errortype");
