//! Lambda's two invoke calls. Only expired credentials bring a second attempt here. Any other error says whether the
//! function may have run, and the caller decides.

mod function;
mod output;

use bytes::Bytes;
pub use function::Function;
use http::Request;
use http::header::CONTENT_TYPE;
use kreach_net::http::{HttpClient, HttpError, read_whole};
use kreach_net::{Failure, FailureKind};
pub use output::Output;

use super::call::EXPIRED_ATTEMPTS;
use super::{Aws, Operation, Refusal, Service};
use crate::path_segment;

pub const LAMBDA: Service = Service { id: "Lambda", name: "lambda" };

/// Refusals while a function is Pending, Inactive or being updated, or its network is being prepared.
const NOT_READY: [&str; 6] = [
    "CodeArtifactUserPendingException",
    "EC2ThrottledException",
    "ENINotReadyException",
    "ResourceConflictException",
    "ResourceNotReadyException",
    "SnapStartNotReadyException",
];
/// Errors that a retry will not fix, each with a hint.
const BROKEN: [(&str, &str); 11] = [
    ("EC2AccessDeniedException", "let the function's role manage network interfaces"),
    ("ENILimitReachedException", "raise the account's quota of network interfaces"),
    ("SubnetIPAddressLimitReachedException", "give the function a subnet with free addresses"),
    ("InvalidSubnetIDException", "give the function subnets that exist"),
    ("InvalidSecurityGroupIDException", "give the function security groups that exist"),
    ("InvalidRuntimeException", "give the function a runtime that Lambda supports"),
    ("InvalidZipFileException", "deploy the function's code again"),
    ("KMSAccessDeniedException", "let the function's role use the key that encrypts its environment"),
    ("KMSDisabledException", "enable the key that encrypts the function's environment"),
    ("KMSInvalidStateException", "make the key that encrypts the function's environment usable again"),
    ("KMSNotFoundException", "give the function a key that exists"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// InvokeWithResponseStream: up to 200 MB, as it is written.
    Streamed,
    /// Invoke: up to 6 MB, once the function has finished.
    Whole,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum InvokeError {
    /// The function is starting or waking, which can take minutes. It did not run.
    #[error(transparent)]
    NotReady(Failure),
    /// Lambda throttled the invocation. The function did not run.
    #[error(transparent)]
    Throttled(Failure),
    /// The function did not run.
    #[error(transparent)]
    NotRun(Failure),
    /// The function ran, or may have.
    #[error(transparent)]
    MayHaveRun(Failure),
}

/// Invokes `function` over `http`, which need not be the session's own pool. The caller sets any deadline.
pub async fn invoke(
    aws: &Aws,
    http: &HttpClient,
    function: &Function,
    delivery: Delivery,
    payload: Bytes,
) -> Result<Output, InvokeError> {
    let name = path_segment(function.as_str());
    let path = match delivery {
        Delivery::Streamed => format!("/2021-11-15/functions/{name}/response-streaming-invocations"),
        Delivery::Whole => format!("/2015-03-31/functions/{name}/invocations"),
    };
    let request = Request::post(aws.endpoint(LAMBDA) + &path)
        .header(CONTENT_TYPE, "application/json")
        .body(payload)
        .map_err(|error| InvokeError::NotRun(Failure::invalid(format!("cannot build the invocation: {error}"))))?;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let mut request = request.clone();
        aws.sign(LAMBDA.name, &mut request).await.map_err(InvokeError::NotRun)?;
        let reply = http.send(request).await?;
        tracing::debug!(?delivery, status = %reply.status(), "Lambda invocation");
        if reply.status().is_success() {
            return Output::of(reply, delivery).await.map_err(InvokeError::MayHaveRun);
        }
        // One IAM action covers both calls.
        let operation = Operation::write(LAMBDA, "InvokeFunction", function.resource(aws));
        let refusal = aws.refusal(&operation, &read_whole(reply, "Lambda").await?).await;
        if !refusal.credentials_expired() || attempts == EXPIRED_ATTEMPTS {
            return Err(classify(&refusal));
        }
    }
}

impl From<HttpError> for InvokeError {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::NotSent(failure) => Self::NotRun(failure),
            HttpError::Interrupted(failure) => Self::MayHaveRun(failure),
        }
    }
}

fn classify(refusal: &Refusal) -> InvokeError {
    let failure = refusal.explain();
    if NOT_READY.contains(&&*refusal.code) {
        let failure = Failure { kind: FailureKind::Unreachable, ..failure };
        InvokeError::NotReady(failure.with_hint("a new or long unused function takes a few minutes to get ready"))
    } else if let Some((_, hint)) = BROKEN.iter().find(|(code, _)| *code == refusal.code) {
        InvokeError::NotRun(Failure { kind: FailureKind::Invalid, ..failure }.with_hint(*hint))
    } else if refusal.is_throttling() {
        InvokeError::Throttled(failure.with_hint("raise the function's or the account's concurrency limit"))
    } else if refusal.code == "EC2UnexpectedException" {
        // It comes while the function's network is being set up.
        InvokeError::NotRun(failure)
    } else if refusal.status.is_client_error()
        && !refusal.is_transient()
        && refusal.status != http::StatusCode::REQUEST_TIMEOUT
    {
        InvokeError::NotRun(failure)
    } else {
        InvokeError::MayHaveRun(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classified(status: u16, code: &str) -> InvokeError {
        let operation = Operation::write(LAMBDA, "InvokeFunction", "relay");
        let reply = http::Response::builder().status(status).header("x-amzn-errortype", code).body(Bytes::new());
        classify(&Refusal::read(&operation, &reply.unwrap()))
    }

    #[test]
    fn only_a_known_refusal_counts_as_not_having_run() {
        for (status, code) in [(502, "ResourceNotReadyException"), (409, "CodeArtifactUserPendingException")] {
            assert!(matches!(classified(status, code), InvokeError::NotReady(_)), "{code}");
        }
        assert!(matches!(classified(429, "TooManyRequestsException"), InvokeError::Throttled(_)));
        for code in ["InvalidSubnetIDException", "InvalidRuntimeException", "KMSInvalidStateException"] {
            let broken = classified(502, code);
            assert!(matches!(broken, InvokeError::NotRun(Failure { kind: FailureKind::Invalid, .. })), "{code}");
        }
        let passing = classified(502, "EC2UnexpectedException");
        assert!(matches!(passing, InvokeError::NotRun(Failure { kind: FailureKind::Unreachable, .. })));
        for (status, code) in [(500, "ServiceException"), (502, "HTTP 502"), (503, "New"), (408, "HTTP 408")] {
            assert!(matches!(classified(status, code), InvokeError::MayHaveRun(_)), "{code}");
        }
    }
}
