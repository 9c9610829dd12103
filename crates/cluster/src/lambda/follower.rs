//! What watches and followed logs share: a series of short invocations that stand for one endless request.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use kreach_net::{Backoff, Failure};
use kreach_relay::wire::{Request, Slice};
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::carrier::Carrier;
use super::herald::Herald;
use super::query::Query;
use super::reply::Reply;
use super::setback::Setback;
use super::status::Status;

const MAX_REFUSAL_BYTES: usize = 1 << 20;
const MAX_PAGE_BYTES: usize = 32 << 20;
/// With the pauses between them, about half a minute.
const MAX_STUMBLES: u32 = 12;
const PAUSES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// Why a stream cannot go on.
pub(super) enum Stop {
    /// The API server said no.
    Refused(Box<Response<Bytes>>),
    Failed(Setback),
}

impl From<Setback> for Stop {
    fn from(setback: Setback) -> Self {
        Self::Failed(setback)
    }
}

impl Stop {
    pub(super) fn unreadable(what: &str) -> Self {
        let failure = Failure::rejected(format!("kreach cannot read {what}")).with_hint("use an `ssm` hop for this");
        Setback::unknown(failure).into()
    }

    /// For a client that has been sent nothing yet.
    pub(super) fn into_response(self) -> Response<Bytes> {
        match self {
            Self::Refused(response) => *response,
            Self::Failed(_) => self.status().to_response(),
        }
    }

    pub(super) fn status(&self) -> Status {
        match self {
            Self::Refused(response) => {
                let code = response.status();
                Status::new(code, format_args!("the API server answered {code} when a watch or a log was resumed"))
            }
            Self::Failed(setback) => Status::of_setback(setback, true),
        }
    }
}

pub(super) struct Follower {
    pub carrier: Arc<Carrier>,
    pub headers: HeaderMap,
    herald: Herald,
    began: Instant,
    /// Whether the client's token came from this kreach, which may therefore put a newer one in its place.
    renewable: bool,
    accepted: bool,
    stumbles: u32,
    pauses: Backoff,
}

impl Follower {
    pub(super) fn new(carrier: Arc<Carrier>, herald: Herald, mut headers: HeaderMap) -> Self {
        // A compressed stream could not be cut and joined.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let renewable = token.is_some_and(|token| carrier.facade.issued(token));
        Self {
            carrier,
            headers,
            herald,
            began: Instant::now(),
            renewable,
            accepted: false,
            stumbles: 0,
            pauses: PAUSES,
        }
    }

    pub(super) fn accept(&self) -> &str {
        self.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("*/*")
    }

    pub(super) fn slice_length(&self) -> Duration {
        self.carrier.crowding.slice_length(self.began.elapsed())
    }

    /// Starts the next slice, which the relay cuts after `length`, or `linger` after its first data.
    pub(super) async fn slice(
        &mut self,
        query: &Query,
        length: Duration,
        linger: Option<Duration>,
    ) -> Result<Reply, Stop> {
        let millis = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        let slice = Slice { millis: millis(length), linger_millis: linger.map(millis) };
        self.get(query, None, Some(slice)).await
    }

    /// Makes an ordinary request as the same user, and reads all of the reply.
    pub(super) async fn fetch(&mut self, query: &Query, accept: &str) -> Result<Response<Bytes>, Stop> {
        Ok(self.get(query, Some(accept), None).await?.whole(MAX_PAGE_BYTES).await?)
    }

    /// Tells the user why the stream ends, where the client might not.
    pub(super) async fn announce(&self, stop: &Stop) {
        match stop {
            Stop::Failed(setback) => self.herald.forewarn(setback).await,
            Stop::Refused(_) if self.accepted => self.carrier.ui.warn(&stop.status().cause),
            Stop::Refused(_) => {}
        }
    }

    pub(super) fn progressed(&mut self) {
        (self.stumbles, self.pauses) = (0, PAUSES);
    }

    /// Pauses after a slice that got nowhere, or gives up if too many in a row have.
    pub(super) async fn stumbled(&mut self, stop: Stop) -> Result<(), Stop> {
        self.stumbles += 1;
        if self.stumbles == MAX_STUMBLES {
            return Err(stop);
        }
        self.pauses.wait().await;
        Ok(())
    }

    async fn get(&mut self, query: &Query, accept: Option<&str>, slice: Option<Slice>) -> Result<Reply, Stop> {
        loop {
            self.renew_token().await;
            let mut headers = self.headers.clone();
            if let Some(accept) = accept.and_then(|accept| accept.parse().ok()) {
                headers.insert(ACCEPT, accept);
            }
            let (method, path, headers) = ("GET".to_owned(), query.to_string(), (&headers).into());
            let request = Request { method, path, headers, slice, ..Request::default() };
            let reply = self.carrier.send(&request, &self.herald).await?;
            let status = reply.status;
            if status == StatusCode::OK {
                self.accepted = true;
                return Ok(reply);
            }
            let refusal = Stop::Refused(reply.whole(MAX_REFUSAL_BYTES).await?.into());
            // A stream that was open would have outlived a busy moment, so this one must too.
            if !self.accepted || !(status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS) {
                return Err(refusal);
            }
            self.stumbled(refusal).await?;
        }
    }

    /// If that fails, the old token stays, and the API server has the last word.
    async fn renew_token(&mut self) {
        if self.renewable
            && self.accepted
            && let Some(token) = self.carrier.facade.current_token().await
            && let Ok(value) = format!("Bearer {}", token.expose_secret()).parse()
        {
            self.headers.insert(AUTHORIZATION, value);
        }
    }
}
