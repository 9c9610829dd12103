//! What watches and followed logs share: a series of shorter requests that stand for one endless request.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use kreach_input::Ui;
use kreach_net::{Backoff, Failure};
use tokio::time::Instant;

use crate::carrier::{Carrier, Reply, Request, Slice};
use crate::notifier::LossNotifier;
use crate::query::Query;
use crate::send_error::SendError;
use crate::status::Status;

const MAX_REFUSAL_BYTES: usize = 1 << 20;
const MAX_PAGE_BYTES: usize = 32 << 20;
/// With the pauses between them, about half a minute.
const MAX_FAILED_SLICES: u32 = 12;
/// Long enough for a bastion to be replaced. A watch's position has expired well before.
const LONGEST_OUTAGE: Duration = Duration::from_secs(15 * 60);
/// A slice that lasted this long was working, even if it had nothing to show.
pub(crate) const WORKING_AFTER: Duration = Duration::from_secs(10);
const PAUSES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// Why a stream cannot go on.
pub(crate) enum Stop {
    /// The API server said no.
    Refused(Box<Response<Bytes>>),
    Failed(SendError),
}

impl From<SendError> for Stop {
    fn from(error: SendError) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    /// For a client that has been sent nothing yet.
    pub(crate) fn into_response(self) -> Response<Bytes> {
        match self {
            Self::Refused(response) => *response,
            Self::Failed(_) => self.status().to_response(),
        }
    }

    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Refused(response) => {
                let code = response.status();
                Status::new(code, format_args!("the API server answered {code} when a watch or a log was resumed"))
            }
            Self::Failed(error) => Status::of_error(error, true),
        }
    }
}

pub(crate) struct Follower {
    pub headers: HeaderMap,
    carrier: Arc<dyn Carrier>,
    ui: Arc<dyn Ui>,
    notifier: LossNotifier,
    began: Instant,
    /// Whether the API server has answered any of its requests with 200.
    accepted: bool,
    failed_slices: u32,
    pauses: Backoff,
}

impl Follower {
    pub(crate) fn new(
        carrier: Arc<dyn Carrier>,
        ui: Arc<dyn Ui>,
        notifier: LossNotifier,
        mut headers: HeaderMap,
    ) -> Self {
        // A compressed stream could not be cut and joined.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Self {
            headers,
            carrier,
            ui,
            notifier,
            began: Instant::now(),
            accepted: false,
            failed_slices: 0,
            pauses: PAUSES,
        }
    }

    pub(crate) fn ui(&self) -> &dyn Ui {
        &*self.ui
    }

    pub(crate) fn streams(&self) -> bool {
        self.carrier.capabilities().streams
    }

    pub(crate) fn unreadable(&self, what: &str) -> Stop {
        let hint = format!("{} for this", self.carrier.capabilities().alternative);
        SendError::unknown(Failure::rejected(format!("kreach cannot read {what}")).with_hint(hint)).into()
    }

    pub(crate) fn explain_refused_list(&self) {
        let alternative = self.carrier.capabilities().alternative;
        self.ui.warn(&format!("kreach starts a watch with a list, which was refused; grant `list`, or {alternative}"));
    }

    pub(crate) fn accept(&self) -> &str {
        self.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("*/*")
    }

    pub(crate) fn slice_length(&self) -> Duration {
        self.carrier.slice_length(self.began.elapsed())
    }

    /// Starts the next slice, which the carrier cuts after `length`, or `linger` after its first data.
    pub(crate) async fn slice(
        &mut self,
        query: &Query,
        length: Duration,
        linger: Option<Duration>,
    ) -> Result<Reply, Stop> {
        self.get(query, None, Some(Slice { length, linger })).await
    }

    /// Makes an ordinary request as the same user, and reads all of the reply.
    pub(crate) async fn fetch(&mut self, query: &Query, accept: &str) -> Result<Response<Bytes>, Stop> {
        Ok(self.get(query, Some(accept), None).await?.whole(MAX_PAGE_BYTES).await?)
    }

    /// Tells the user why the stream ends, where the client might not.
    pub(crate) async fn announce(&self, stop: &Stop) {
        match stop {
            Stop::Failed(error) => self.notifier.notify(error).await,
            Stop::Refused(_) if self.accepted => self.ui.warn(&stop.status().cause),
            Stop::Refused(_) => {}
        }
    }

    pub(crate) fn progressed(&mut self) {
        self.failed_slices = 0;
        self.pauses = PAUSES;
    }

    /// Pauses after a slice that got nowhere, or gives up if too many in a row have.
    pub(crate) async fn back_off(&mut self, stop: Stop) -> Result<(), Stop> {
        self.failed_slices += 1;
        if self.failed_slices == MAX_FAILED_SLICES {
            return Err(stop);
        }
        self.pauses.wait().await;
        Ok(())
    }

    /// Whether to try again although the route timeout has passed. The loss is reported first, and `kreach run` then
    /// stops its command.
    async fn may_outlast(&mut self, error: &SendError, outage: &mut Option<Instant>) -> bool {
        let may_wait = self.accepted && self.carrier.capabilities().outlasts_outages && error.may_pass();
        let is_too_long = outage.is_some_and(|since| since.elapsed() > LONGEST_OUTAGE);
        if !may_wait || is_too_long || !self.notifier.client_can_wait(error).await {
            return false;
        }
        if outage.is_none() {
            *outage = Some(Instant::now());
            self.notifier.notify(error).await;
        }
        self.pauses.wait().await;
        true
    }

    async fn get(&mut self, query: &Query, accept: Option<&str>, slice: Option<Slice>) -> Result<Reply, Stop> {
        let mut outage = None;
        loop {
            if self.accepted {
                self.carrier.renew_token(&mut self.headers).await;
            }
            let mut headers = self.headers.clone();
            if let Some(accept) = accept.and_then(|accept| accept.parse().ok()) {
                headers.insert(ACCEPT, accept);
            }
            let request = Request { path: query.to_string(), headers, slice, ..Request::default() };
            let reply = match self.carrier.send(&request, &self.notifier).await {
                Err(error) if self.may_outlast(&error, &mut outage).await => continue,
                reply => reply?,
            };
            let status = reply.status;
            if status == StatusCode::OK {
                self.accepted = true;
                return Ok(reply);
            }
            let refusal = Stop::Refused(reply.whole(MAX_REFUSAL_BYTES).await?.into());
            // A 5xx or 429 would not have ended an unbroken stream, so a resumed one retries after them.
            if !self.accepted || !(status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS) {
                return Err(refusal);
            }
            self.back_off(refusal).await?;
        }
    }
}
