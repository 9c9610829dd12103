//! Reads Outscale's error replies. Their numbers come in families: 5000s not found, 6000s and 9000s conflict, 10000s
//! quota.

use bytes::Bytes;
use http::{Response, StatusCode};
use kreach_net::http::HttpError;
use kreach_net::{Failure, FailureKind};
use serde::Deserialize;

const LOGIN_CODES: [u32; 6] = [1, 7, 14, 20, 4000, 4120];
/// ErrorUnauthorizedOperation and ErrorNotAuthorized, which come with HTTP 401 as a refused login does
/// (docs.outscale.com/api-errors.html).
const PERMISSION_CODES: [u32; 2] = [4, 5];
/// From the table of errors in Outscale's Python SDK. A reply seldom says more than the number.
const BUSY: u32 = 9002;
const TOO_MANY_RULES: u32 = 10_017;
const TOO_MANY_TAGS: u32 = 10_041;

#[derive(Debug, Clone, thiserror::Error)]
pub enum OutscaleError {
    #[error("Outscale's {action} failed with {kind} (HTTP {status}, code {code}){details}")]
    Refused { action: &'static str, status: u16, code: u32, kind: String, details: String },
    #[error(transparent)]
    Http(#[from] HttpError),
}

impl OutscaleError {
    pub(super) fn read(action: &'static str, reply: &Response<Bytes>) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase", default)]
        struct Body {
            errors: Vec<Body>,
            code: String,
            r#type: String,
            details: String,
        }
        let body: Body = serde_json::from_slice(reply.body()).unwrap_or_default();
        let Body { code, r#type: kind, details, .. } = body.errors.into_iter().next().unwrap_or_default();
        Self::Refused {
            action,
            status: reply.status().as_u16(),
            code: code.parse().unwrap_or(0),
            kind: if kind.is_empty() { "an error".to_owned() } else { kind },
            details: if details.is_empty() { details } else { format!(": {details}") },
        }
    }

    fn numbers(&self) -> (u16, u32) {
        match self {
            Self::Refused { status, code, .. } => (*status, *code),
            Self::Http(_) => (0, 0),
        }
    }

    /// The keys were refused, as opposed to one action that they may not call.
    pub(super) fn is_refused_login(&self) -> bool {
        let (status, code) = self.numbers();
        !self.lacks_permission() && (status == StatusCode::UNAUTHORIZED || LOGIN_CODES.contains(&code))
    }

    /// The keys are good, but may not call this action.
    fn lacks_permission(&self) -> bool {
        let (status, code) = self.numbers();
        status == StatusCode::FORBIDDEN || (status == StatusCode::UNAUTHORIZED && PERMISSION_CODES.contains(&code))
    }

    /// The call did not run, because the API or the resource is busy.
    pub(super) fn is_throttling(&self) -> bool {
        matches!(self.numbers(), (429 | 503, _) | (409, BUSY))
    }

    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Refused { status, .. } => *status >= 500,
            Self::Http(error) => Failure::from(error.clone()).kind == FailureKind::Unreachable,
        }
    }

    /// Outscale answered no, so the call will not take effect later.
    pub fn is_final_refusal(&self) -> bool {
        matches!(self.numbers().0, 400 | 401 | 403 | 409)
    }

    /// What a rule that exists already gives, among other things.
    pub fn is_conflict(&self) -> bool {
        self.numbers().0 == StatusCode::CONFLICT
    }
}

impl From<OutscaleError> for Failure {
    fn from(error: OutscaleError) -> Self {
        let failure = |kind| Self::new(kind, error.to_string());
        match &error {
            OutscaleError::Http(error) => error.clone().into(),
            _ if error.is_refused_login() => failure(FailureKind::Denied).with_hint(
                "check the access key, its region and this machine's clock; \
                 kreach does not try these keys again, as repeated refusals lock the account",
            ),
            _ if error.is_throttling() || error.is_transient() => {
                failure(FailureKind::Unreachable).with_hint("try again shortly")
            }
            OutscaleError::Refused { action, .. } if error.lacks_permission() => {
                failure(FailureKind::Denied).with_hint(format!("allow api:{action} in the caller's EIM policy"))
            }
            OutscaleError::Refused { code: 5000..6000, .. } => failure(FailureKind::Missing),
            OutscaleError::Refused { code: TOO_MANY_RULES, .. } => failure(FailureKind::Rejected)
                .with_hint("the group has too many rules; ask Outscale to raise the quota"),
            OutscaleError::Refused { code: TOO_MANY_TAGS, .. } => failure(FailureKind::Rejected).with_hint(
                "the group has too many tags, and kreach needs one for each range; ask Outscale to raise the quota",
            ),
            OutscaleError::Refused { code: 10_000..11_000, .. } => {
                failure(FailureKind::Rejected).with_hint("ask Outscale to raise the quota")
            }
            OutscaleError::Refused { .. } => failure(FailureKind::Rejected),
        }
    }
}
