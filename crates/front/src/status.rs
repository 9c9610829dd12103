//! kreach's own answers, as the Status objects that Kubernetes clients print.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::send_error::{Progress, SendError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub code: StatusCode,
    pub cause: String,
}

impl Status {
    pub fn new(code: StatusCode, cause: impl ToString) -> Self {
        Self { code, cause: cause.to_string() }
    }

    pub(crate) fn message(&self) -> String {
        format!("kreach: {}", self.cause)
    }

    /// Never a code that a client could take for the API server's verdict on an object, such as 404.
    pub fn of_error(error: &SendError, is_read: bool) -> Self {
        let failure = error.failure.one_line();
        match error.progress {
            Progress::Waking | Progress::Throttled | Progress::NotSent => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, failure)
            }
            _ if is_read => Self::new(StatusCode::BAD_GATEWAY, failure),
            _ => Self::new(
                StatusCode::BAD_GATEWAY,
                format_args!("the change may or may not have been made, and was not sent again: {failure}"),
            ),
        }
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self.code.as_u16() {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message(),
            "reason": self.reason(),
            "code": self.code.as_u16(),
        })
    }

    /// Without `Retry-After`, on which client-go resends even a POST: what was safe to retry has been retried.
    pub fn to_response(&self) -> Response<Bytes> {
        let mut response = Response::new(self.to_json().to_string().into());
        *response.status_mut() = self.code;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}
