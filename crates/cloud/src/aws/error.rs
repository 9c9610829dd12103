//! Reads AWS's error replies, in JSON or XML, and says what they mean for the user.

use bytes::Bytes;
use http::{Response, StatusCode};
use kreach_net::http::HttpError;
use kreach_net::{Failure, FailureKind};
use serde::Deserialize;

use super::Operation;

const THROTTLING: [&str; 7] = [
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "TooManyRequestsException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "SlowDown",
];
const FORBIDDEN: [&str; 3] = ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
const STALE_CREDENTIALS: [&str; 3] = ["ExpiredToken", "ExpiredTokenException", "RequestExpired"];
const BAD_CREDENTIALS: [&str; 6] = [
    "AuthFailure",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

#[derive(Debug, Clone, thiserror::Error)]
pub enum AwsError {
    /// The service answered with an error.
    #[error("{}", .0.explain())]
    Refused(Box<Refusal>),
    /// There was no usable answer.
    #[error(transparent)]
    Http(#[from] HttpError),
}

impl AwsError {
    /// AWS's name for the error, such as `ResourceNotFoundException`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(refusal) => Some(&refusal.code),
            Self::Http(_) => None,
        }
    }
}

impl From<AwsError> for Failure {
    fn from(error: AwsError) -> Self {
        match error {
            AwsError::Refused(refusal) => refusal.explain(),
            AwsError::Http(error) => error.into(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Refusal {
    pub operation: Operation,
    pub status: StatusCode,
    pub code: String,
    pub message: String,
}

/// JSON errors and S3's are flat; the query protocol nests one in `Error`, and EC2 in `Errors` as well.
#[derive(Default, Deserialize)]
struct ErrorBody {
    #[serde(rename = "__type", alias = "Code", alias = "code")]
    code: Option<String>,
    #[serde(alias = "Message")]
    message: Option<String>,
    #[serde(rename = "Error", alias = "Errors")]
    inner: Option<Box<ErrorBody>>,
}

impl Refusal {
    pub fn read(operation: &Operation, reply: &Response<Bytes>) -> Self {
        let json = serde_json::from_slice::<ErrorBody>(reply.body()).ok();
        let mut body = json.or_else(|| quick_xml::de::from_reader(&reply.body()[..]).ok()).unwrap_or_default();
        while let Some(inner) = body.inner {
            body = *inner;
        }
        let header = reply.headers().get("x-amzn-errortype").and_then(|value| value.to_str().ok());
        // Smithy allows `namespace#Name` and `Name:URI`.
        let code = header.or(body.code.as_deref()).and_then(|code| code.split(':').next()?.rsplit('#').next());
        Self {
            operation: operation.clone(),
            status: reply.status(),
            code: code.map_or_else(|| format!("HTTP {}", reply.status().as_u16()), str::to_owned),
            message: body.message.unwrap_or_default(),
        }
    }

    pub fn is_throttling(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS || THROTTLING.contains(&&*self.code)
    }

    pub(super) fn blames_credentials(&self) -> bool {
        STALE_CREDENTIALS.contains(&&*self.code) || BAD_CREDENTIALS.contains(&&*self.code)
    }

    pub fn explain(&self) -> Failure {
        let Self { operation, status, code, message } = self;
        let (action, resource) = (operation.action(), &operation.resource);
        let failure = |kind| Failure::new(kind, format!("{action} on {resource} failed with {code}: {message}"));
        if BAD_CREDENTIALS.contains(&&**code) {
            // A signature error quotes the whole request, session token included.
            Failure::denied(format!("AWS did not accept the credentials for {action} ({code})"))
                .with_hint("check the keys, that they belong to this partition, and this machine's clock")
        } else if STALE_CREDENTIALS.contains(&&**code) {
            failure(FailureKind::Denied).with_hint("renew the AWS credentials")
        } else if self.is_throttling() || status.is_server_error() {
            failure(FailureKind::Unreachable).with_hint("try again shortly")
        } else if FORBIDDEN.contains(&&**code) || *status == StatusCode::FORBIDDEN {
            failure(FailureKind::Denied).with_hint(format!("allow {action} on {resource} in the caller's IAM policy"))
        } else if *status == StatusCode::NOT_FOUND || code.contains("NotFound") {
            failure(FailureKind::Missing)
        } else {
            failure(FailureKind::Invalid)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::sts::STS;

    fn read(body: &'static str) -> Refusal {
        let reply = Response::builder().status(400).body(body.into()).unwrap();
        Refusal::read(&Operation::read(STS, "GetCallerIdentity", "*"), &reply)
    }

    #[test]
    fn every_protocols_error_gives_its_code_and_message() {
        for body in [
            r#"{"__type":"com.amazon#Nope","Message":"why"}"#,
            r#"{"__type":"Nope:http://internal","message":"why"}"#,
            "<Error><Code>Nope</Code><Message>why</Message></Error>",
            "<ErrorResponse><Error><Type>Sender</Type><Code>Nope</Code><Message>why</Message></Error></ErrorResponse>",
            "<Response><Errors><Error><Code>Nope</Code><Message>why</Message></Error></Errors></Response>",
        ] {
            let refusal = read(body);
            assert_eq!((&*refusal.code, &*refusal.message), ("Nope", "why"), "{body}");
        }
    }

    #[test]
    fn a_signature_error_does_not_repeat_the_session_token() {
        let refusal = read(r#"{"__type":"InvalidSignatureException","message":"x-amz-security-token:hunter2"}"#);
        assert!(!refusal.explain().one_line().contains("hunter2"));
    }
}
