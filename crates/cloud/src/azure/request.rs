//! Builds and sends requests to Azure. Every call here only reads, so any of them may be repeated.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode};
use jiff::Timestamp;
use kreach_net::http::HttpClient;
use kreach_net::{Backoff, Failure, FailureKind};
use serde::de::DeserializeOwned;

use super::error::{Refusal, is_transient};
use crate::header;

/// As in Azure's SDKs.
const ATTEMPTS: u32 = 4;
/// Throttling is always temporary, so it gets more attempts.
const THROTTLED_ATTEMPTS: u32 = 8;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);

/// What a call is for, in the words that its errors use.
pub(super) struct CallContext<'a> {
    /// Completes "cannot …".
    pub action: String,
    /// Completes "the caller needs …".
    pub role: &'a str,
}

impl CallContext<'_> {
    pub(super) fn json<T: DeserializeOwned>(&self, reply: &Response<Bytes>) -> Result<T, Failure> {
        if !reply.status().is_success() {
            return Err(Refusal::read(reply, &[]).explain(&self.action, self.role));
        }
        // serde's own message could quote a secret value.
        serde_json::from_slice(reply.body()).map_err(|_| {
            Failure::invalid(format!("cannot {}: the reply is not the JSON that Azure sends", self.action))
                .with_hint("check any proxy and Azure cloud settings")
        })
    }
}

/// Errors say nothing of the request, whose URL may hold a token.
pub(super) fn built(request: http::Result<Request<Bytes>>) -> Result<Request<Bytes>, Failure> {
    let mut request = request.map_err(|error| Failure::invalid(format!("cannot build an Azure request: {error}")))?;
    // Do not pool the connection. Calls are rare, and often follow a network fault that would have broken it.
    request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    Ok(request)
}

pub(super) fn form(url: &str, fields: &[(&str, &str)]) -> Result<Request<Bytes>, Failure> {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    built(Request::post(url).header(http::header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body.into()))
}

pub(super) fn secret_header(value: &str) -> Result<HeaderValue, Failure> {
    let mut header =
        HeaderValue::from_str(value).map_err(|_| Failure::invalid("an Azure credential holds a control character"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// Sends a request, again if the service is busy or out of reach, and returns the last reply whatever its status.
pub(super) async fn send_with_retries(http: &HttpClient, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
    retrying(http, request, is_transient).await
}

/// For a service that has other statuses for being busy.
pub(super) async fn retrying(
    http: &HttpClient,
    request: Request<Bytes>,
    is_busy: fn(StatusCode) -> bool,
) -> Result<Response<Bytes>, Failure> {
    let mut backoff = Backoff::new(Duration::from_millis(300), Duration::from_secs(2));
    for attempt in 1..THROTTLED_ATTEMPTS {
        let asked = match http.fetch(request.clone()).await.map_err(Failure::from) {
            Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => retry_after(&reply),
            Ok(reply) if is_busy(reply.status()) && attempt < ATTEMPTS => retry_after(&reply),
            Err(failure) if failure.kind == FailureKind::Unreachable && attempt < ATTEMPTS => None,
            outcome => return outcome.map_err(Failure::on_the_way),
        };
        tokio::time::sleep(asked.unwrap_or_else(|| backoff.next_delay())).await;
    }
    http.fetch(request).await.map_err(|error| Failure::from(error).on_the_way())
}

fn retry_after(reply: &Response<Bytes>) -> Option<Duration> {
    let number = |name| header::text(reply.headers(), name)?.parse::<f64>().ok();
    let until = || Some(header::date(reply.headers(), "retry-after")?.duration_since(Timestamp::now()).as_secs_f64());
    let milliseconds = || number("retry-after-ms").or_else(|| number("x-ms-retry-after-ms"));
    let seconds = number("retry-after").or_else(until).or_else(|| Some(milliseconds()? / 1000.0))?;
    Some(Duration::try_from_secs_f64(seconds).ok()?.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_may_be_asked_for_in_seconds_in_milliseconds_or_by_date() {
        for (name, value, milliseconds) in [
            ("retry-after", "2", Some(2000)),
            ("retry-after", "0.5", Some(500)),
            ("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT", Some(10_000)),
            ("retry-after", "Sat, 01 Jan 2000 00:00:00 GMT", None),
            ("retry-after", "NaN", None),
            ("x-ms-retry-after-ms", "250", Some(250)),
        ] {
            let reply = Response::builder().header(name, value).body(Bytes::new()).unwrap();
            assert_eq!(retry_after(&reply), milliseconds.map(Duration::from_millis), "{value}");
        }
    }
}
