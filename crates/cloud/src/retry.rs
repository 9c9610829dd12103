//! Sends a request again while its service is busy. It is for requests that only read, or that carry a precondition.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kreach_net::http::HttpClient;
use kreach_net::{Backoff, Failure, FailureKind};

use crate::header;

/// As in Azure's SDKs.
const ATTEMPTS: u32 = 4;
/// Throttling is always temporary, so it gets more attempts.
const THROTTLED_ATTEMPTS: u32 = 8;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);

pub fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..)
}

/// Sends a request, again if the service is busy or out of reach, and returns the last reply whatever its status.
pub async fn send_with_retries(http: &HttpClient, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
    retrying(http, request, is_transient).await
}

/// For a service that has other statuses for being busy.
pub fn retrying(
    http: &HttpClient,
    request: Request<Bytes>,
    is_busy: fn(StatusCode) -> bool,
) -> BoxFuture<'_, Result<Response<Bytes>, Failure>> {
    Box::pin(async move {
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
    })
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
