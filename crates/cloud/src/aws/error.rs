//! Reads AWS's error replies, in JSON or XML, and says what they mean for the user.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use kreach_net::http::HttpError;
use kreach_net::{Backoff, Failure, FailureKind};
use serde::Deserialize;

use super::Operation;
use crate::header;

/// The SDKs' list, and the classic load balancers' own code.
const THROTTLING: [&str; 15] = [
    "BandwidthLimitExceeded",
    "DependencyThrottle",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
];
/// These come with status 400.
const TIMED_OUT: [&str; 2] = ["RequestTimeout", "RequestTimeoutException"];
const FORBIDDEN: [&str; 3] = ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
const STALE_CREDENTIALS: [&str; 4] =
    ["ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired"];
const BAD_CREDENTIALS: [&str; 8] = [
    "AuthFailure",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "InvalidToken",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
/// What the services give for a request that was signed at the wrong time, though most have other causes too.
const MISTIMED: [&str; 5] =
    ["AuthFailure", "InvalidSignatureException", "RequestExpired", "RequestTimeTooSkewed", "SignatureDoesNotMatch"];
/// The AWS SDKs treat a difference this large as clock skew.
const HARMFUL_SKEW: SignedDuration = SignedDuration::from_mins(4);
pub(super) const PAUSES: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
pub(super) const THROTTLED_ATTEMPTS: u32 = 8;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5);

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
        Some(&self.refusal()?.code)
    }

    pub(super) fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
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
    headers: HeaderMap,
    received: Timestamp,
}

/// JSON errors and S3's are flat; the query protocol nests one in `Error`, and EC2 in `Errors` as well.
#[derive(Default, Deserialize)]
struct ErrorBody {
    #[serde(rename = "__type", alias = "Code", alias = "code")]
    code: Option<String>,
    message: Option<String>,
    /// A reply may have both spellings.
    #[serde(rename = "Message")]
    capitalised_message: Option<String>,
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
        let named = header::text(reply.headers(), "x-amzn-errortype");
        // Smithy allows `namespace#Name` and `Name:URI`.
        let code = named.or(body.code.as_deref()).and_then(|code| code.split(':').next()?.rsplit('#').next());
        Self {
            operation: operation.clone(),
            status: reply.status(),
            code: code.map_or_else(|| format!("HTTP {}", reply.status().as_u16()), str::to_owned),
            message: body.message.or(body.capitalised_message).unwrap_or_default(),
            headers: reply.headers().clone(),
            received: Timestamp::now(),
        }
    }

    pub fn is_throttling(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS || THROTTLING.contains(&&*self.code)
    }

    /// The service failed, perhaps after it had acted.
    pub fn is_transient(&self) -> bool {
        self.status.is_server_error() || TIMED_OUT.contains(&&*self.code)
    }

    /// The call did not run, and the chain may have newer credentials by now.
    pub(super) fn credentials_expired(&self) -> bool {
        STALE_CREDENTIALS.contains(&&*self.code) && self.clock_ahead().is_none()
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let milliseconds = header::text(&self.headers, "x-amz-retry-after")?.parse().ok()?;
        Some(Duration::from_millis(milliseconds).min(LONGEST_RETRY_AFTER))
    }

    pub(super) fn bucket_region(&self) -> Option<&str> {
        header::text(&self.headers, "x-amz-bucket-region")
    }

    /// How far this machine's clock is ahead of AWS's, if that explains the refusal.
    fn clock_ahead(&self) -> Option<SignedDuration> {
        let ahead = self.received.duration_since(header::date(&self.headers, "date")?);
        (MISTIMED.contains(&&*self.code) && ahead.abs() > HARMFUL_SKEW).then_some(ahead)
    }

    pub(super) fn blames_credentials(&self) -> bool {
        STALE_CREDENTIALS.contains(&&*self.code) || BAD_CREDENTIALS.contains(&&*self.code)
    }

    pub fn explain(&self) -> Failure {
        let Self { operation, status, code, message, .. } = self;
        let action = operation.action();
        let resource = &operation.resource;
        let failure = |kind| Failure::new(kind, format!("{action} on {resource} failed with {code}: {message}"));
        if let Some(ahead) = self.clock_ahead() {
            let minutes = (ahead.abs().as_secs() + 30) / 60;
            let way = if ahead.is_positive() { "ahead of" } else { "behind" };
            Failure::denied(format!(
                "{action} failed with {code}: this machine's clock is {minutes} minutes {way} AWS's"
            ))
            .with_hint("set the clock; AWS and EKS both refuse what was signed at the wrong time")
        } else if BAD_CREDENTIALS.contains(&&**code) {
            // A signature error quotes the whole request, session token included.
            Failure::denied(format!("AWS did not accept the credentials for {action} ({code})"))
                .with_hint("check the keys, that they belong to this partition, and this machine's clock")
        } else if STALE_CREDENTIALS.contains(&&**code) {
            failure(FailureKind::Denied).with_hint("renew the AWS credentials")
        } else if self.is_throttling() || self.is_transient() {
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
            "<Error><Code>Nope</Code><Message>why</Message><message>why</message></Error>",
            "<ErrorResponse><Error><Type>Sender</Type><Code>Nope</Code><Message>why</Message></Error></ErrorResponse>",
            "<Response><Errors><Error><Code>Nope</Code><Message>why</Message></Error></Errors></Response>",
        ] {
            let refusal = read(body);
            assert_eq!((&*refusal.code, &*refusal.message), ("Nope", "why"), "{body}");
        }
    }

    #[test]
    fn the_pause_that_a_service_asks_for_is_bounded() {
        let asked = |value: &str| {
            let reply = Response::builder().status(503).header("x-amz-retry-after", value).body(Bytes::new()).unwrap();
            Refusal::read(&Operation::read(STS, "GetCallerIdentity", "*"), &reply).retry_after()
        };
        assert_eq!(asked("1500"), Some(Duration::from_millis(1500)));
        assert_eq!(asked("86400000"), Some(LONGEST_RETRY_AFTER));
        assert_eq!(asked("-1"), None);
    }

    #[test]
    fn a_signature_error_does_not_repeat_the_session_token() {
        let refusal = read(r#"{"__type":"InvalidSignatureException","message":"x-amz-security-token:hunter2"}"#);
        assert!(!refusal.explain().one_line().contains("hunter2"));
    }
}
