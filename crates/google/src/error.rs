//! Reads the error replies of Google's services, and says what they mean for the user.

use bytes::Bytes;
use http::{Response, StatusCode};
use kreach_cloud::retry::is_transient;
use kreach_net::{Failure, FailureKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_MESSAGE_CHARS: usize = 400;

/// What a call is for, in the words that its errors use.
pub(crate) struct Purpose<'a> {
    /// Completes "cannot …".
    pub action: String,
    /// Completes "the caller needs …".
    pub needs: &'a str,
}

#[derive(Debug, Clone)]
pub struct CallError {
    pub failure: Failure,
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    /// The reply's `error`.
    error: Box<Value>,
}

impl CallError {
    /// The project, by number, in which the service is turned off, if that is the cause.
    pub fn disabled_in(&self) -> Option<&str> {
        let is_disabled = |detail: &&Value| detail["reason"] == "SERVICE_DISABLED";
        let detail = self.error["details"].as_array()?.iter().find(is_disabled)?;
        detail["metadata"]["consumer"].as_str()?.strip_prefix("projects/")
    }

    /// Someone else has changed the resource since it was read, or is changing it now.
    pub fn is_conflict(&self) -> bool {
        let is_busy = |detail: &Value| detail["reason"] == "CLUSTER_ALREADY_HAS_OPERATION";
        matches!(self.status, Some(StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED))
            || self.error["details"].as_array().is_some_and(|details| details.iter().any(is_busy))
    }

    /// A precondition of the service's own does not hold, of which a running operation is one.
    pub fn is_failed_precondition(&self) -> bool {
        self.error["status"] == "FAILED_PRECONDITION"
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Self { failure, status: None, error: Box::default() }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        error.failure
    }
}

impl Purpose<'_> {
    pub(crate) fn read<T: DeserializeOwned>(&self, reply: &Response<Bytes>) -> Result<T, CallError> {
        if !reply.status().is_success() {
            return Err(self.refusal(reply));
        }
        // serde's own message could quote a secret value.
        serde_json::from_slice(reply.body()).map_err(|_| {
            let message = format!("cannot {}: the reply is not the JSON that Google sends", self.action);
            Failure::invalid(message).with_hint("check any proxy and gcloud's api_endpoint_overrides").into()
        })
    }

    fn refusal(&self, reply: &Response<Bytes>) -> CallError {
        let status = reply.status();
        let mut body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        // The services nest the error, and the token endpoints do not.
        let is_of_a_login = body["error"].is_string();
        let words = ["/error", "/error/message", "/error_description"].map(|at| body.pointer(at)?.as_str());
        let said = words.into_iter().flatten().collect::<Vec<_>>().join(": ");
        let said: String = said.chars().filter(|c| !c.is_control()).take(MAX_MESSAGE_CHARS).collect();
        let said = if said.is_empty() { format!("HTTP {}", status.as_u16()) } else { said };

        let failure = |kind| Failure::new(kind, format!("cannot {}: {said}", self.action));
        let needs = format!("the caller needs {}", self.needs);
        let failure = match status.as_u16() {
            _ if is_transient(status) => failure(FailureKind::Unreachable).with_hint("try again shortly"),
            _ if is_of_a_login => failure(FailureKind::Denied).with_hint(needs),
            401 => failure(FailureKind::Denied).with_hint("log in again, as with `gcloud auth login`"),
            403 => failure(FailureKind::Denied).with_hint(needs),
            404 => failure(FailureKind::Missing)
                .with_hint("check its name and its project, and its zone or region if it has one"),
            _ => failure(FailureKind::Invalid),
        };
        let error = body.get_mut("error").map(Value::take).unwrap_or_default();
        let mut refusal = CallError { failure, status: Some(status), error: error.into() };
        if refusal.disabled_in().is_some() {
            refusal.failure.hint = Some("turn the API on, with `gcloud services enable`".to_owned());
        }
        refusal
    }
}
