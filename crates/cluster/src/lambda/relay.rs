//! One deployed relay: waking it, and making one attempt at a request. Trying again is the carrier's business.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::lambda::{self, Delivery, Function};
use kreach_front::{Progress, Request, SendError, Slice};
use kreach_input::Ui;
use kreach_net::http::HttpClient;
use kreach_net::{Backoff, Failure, FailureKind};
use kreach_os::lock;
use kreach_relay::wire;
use tokio::time::{Instant, sleep, timeout};

use super::errors;
use super::reply::{Frames, RelayReply, silence};
use super::throttling::LONGEST_THROTTLING;
use crate::source::LocalSource;

/// The API server ends any ordinary request within a minute.
const LONG_SILENCE: Duration = Duration::from_secs(75);
/// Three missed heartbeats, for a request that can simply be made again.
const SHORT_SILENCE: Duration = Duration::from_secs(13);
/// After this long without a word, a read also tries a new connection, in case a NAT has dropped the old one.
const DOUBT_AFTER: Duration = Duration::from_millis(2500);
/// A reply that takes longer than this may be one that the client follows as it comes.
const READ_AHEAD_FOR: Duration = Duration::from_secs(2);
const LONGEST_INVOCATION: Duration = Duration::from_secs(15 * 60);
const LONGEST_WAKING: Duration = Duration::from_secs(600);
/// Passing failures in a row that a first request puts up with.
const FIRST_ATTEMPTS: u32 = 4;

pub(super) struct Relay {
    aws: Aws,
    function: Function,
    source: Arc<LocalSource>,
    delivery: Delivery,
    pool: Mutex<HttpClient>,
}

impl Relay {
    /// Returns once a request has been through to the API server, streamed if `delivery` asks and Lambda allows.
    pub(super) async fn wake(
        aws: Aws,
        function: Function,
        source: Arc<LocalSource>,
        delivery: Delivery,
        ui: &dyn Ui,
    ) -> Result<Self, Failure> {
        let mut relay = Self { pool: Mutex::new(aws.http().clone()), aws, function, source, delivery };
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));
        let started = Instant::now();
        let mut failures = 0;
        let mut waking = None;
        let mut throttled = None;
        loop {
            let Err(error) = relay.settle_delivery().await else { return Ok(relay) };
            if error.progress == Progress::Waking && started.elapsed() < LONGEST_WAKING {
                waking.get_or_insert_with(|| {
                    ui.note(&format!("waiting for the function {} to wake; that can take minutes", relay.function));
                    ui.progress(&format!("waking {}", relay.function))
                });
            } else if error.progress == Progress::Throttled && started.elapsed() < LONGEST_THROTTLING {
                throttled.get_or_insert_with(|| {
                    ui.note(&format!("waiting for Lambda to have room for the function {}", relay.function));
                    ui.progress(&format!("waiting for {}", relay.function))
                });
            } else {
                failures += 1;
                if !error.may_pass() || failures == FIRST_ATTEMPTS || started.elapsed() > SHORT_SILENCE / 2 {
                    return Err(relay.explain(error.failure));
                }
            }
            backoff.wait().await;
        }
    }

    /// Any answer from the API server will do, a 401 included, so no token is sent to a function as yet unproven.
    pub(super) async fn probe(&self) -> Result<(), SendError> {
        self.attempt(&Request { path: "/version".into(), ..Request::default() }).await.map(drop)
    }

    /// AWS does not say how streaming fails where it is unavailable, so this goes by what works: a plain Invoke
    /// between two streamed attempts that do not.
    async fn settle_delivery(&mut self) -> Result<(), SendError> {
        let Err(error) = self.probe().await else { return Ok(()) };
        if !self.streams() || (error.may_pass() && error.progress != Progress::Unknown) {
            return Err(error);
        }
        self.delivery = Delivery::Whole;
        let plain = self.probe().await;
        self.delivery = Delivery::Streamed;
        plain?;
        if let Err(error) = self.probe().await {
            if error.progress == Progress::Throttled {
                return Err(error);
            }
            tracing::debug!("using plain Invoke, since streaming failed: {}", error.failure);
            self.delivery = Delivery::Whole;
        }
        Ok(())
    }

    fn explain(&self, failure: Failure) -> Failure {
        if failure.kind == FailureKind::Missing && failure.hint.is_none() {
            return failure.with_hint(format!("check the function's name, and its region ({})", self.aws.region()));
        }
        failure
    }

    pub(super) fn streams(&self) -> bool {
        self.delivery == Delivery::Streamed
    }

    /// Sends a write exactly once. Unless it is a slice, a reply is read ahead, so that most fail here or not at all.
    pub(super) async fn attempt(&self, request: &Request) -> Result<RelayReply, SendError> {
        let server = self.source.real_server().await.map_err(SendError::not_sent)?.to_string();
        let payload = to_wire(request, server, self.streams()).encode();
        let payload = payload.map_err(|error| SendError::not_sent(Failure::invalid(error.to_string())))?;
        let longest_silence = if request.is_read() && self.streams() { SHORT_SILENCE } else { LONG_SILENCE };
        let sent = Instant::now();
        let frames = if request.is_read() && request.slice.is_none() {
            self.invoke_read(payload, longest_silence).await?
        } else {
            // On a pooled connection that had died, a write's fate would be unknown, and a slice would seem idle.
            self.invoke(self.new_pool(), payload, longest_silence).await?
        };
        let mut reply = RelayReply::read_head(frames).await?;
        if !self.streams() {
            reply.began = sent;
        }
        if request.slice.is_none() {
            let limit = if self.streams() { READ_AHEAD_FOR } else { Duration::MAX };
            timeout(limit, reply.read_ahead()).await.unwrap_or(Ok(()))?;
            reply.frames.longest_silence = LONG_SILENCE;
        }
        Ok(reply)
    }

    /// Opens a WebSocket and sends these messages, exactly once. Each piece of the reply is a message of the server's.
    pub(super) async fn exchange(&self, request: &Request, messages: Vec<Bytes>) -> Result<RelayReply, SendError> {
        let server = self.source.real_server().await.map_err(SendError::not_sent)?.to_string();
        let payload = wire::Exchange { request: to_wire(request, server, self.streams()), messages }.encode();
        let payload = payload.map_err(|error| SendError::not_sent(Failure::invalid(error.to_string())))?;
        let longest_silence = if self.streams() { LONG_SILENCE } else { LONGEST_INVOCATION };
        RelayReply::read_head(self.invoke(self.new_pool(), payload, longest_silence).await?).await
    }

    async fn invoke_read(&self, payload: Bytes, longest_silence: Duration) -> Result<Frames, SendError> {
        let pool = lock(&self.pool).clone();
        let second = async {
            sleep(DOUBT_AFTER).await;
            let pool = self.new_pool();
            *lock(&self.pool) = pool.clone();
            self.invoke(pool, payload.clone(), longest_silence).await
        };
        tokio::select! {
            frames = self.invoke(pool, payload.clone(), longest_silence) => frames,
            // The second try's failure is ignored, since the first may be what throttles it.
            Ok(frames) = second => Ok(frames),
        }
    }

    async fn invoke(&self, http: HttpClient, payload: Bytes, longest_silence: Duration) -> Result<Frames, SendError> {
        let invoking = lambda::invoke(&self.aws, &http, &self.function, self.delivery, payload);
        let output = timeout(longest_silence, invoking)
            .await
            .map_err(|_| silence(longest_silence))?
            .map_err(errors::from_lambda)?;
        Frames::first_of(output, longest_silence).await
    }

    fn new_pool(&self) -> HttpClient {
        HttpClient::new(self.aws.http().connector().clone())
    }
}

fn to_wire(request: &Request, server: String, stream: bool) -> wire::Request {
    let millis = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
    let slice = |Slice { length, linger }| wire::Slice { millis: millis(length), linger_millis: linger.map(millis) };
    wire::Request {
        server,
        method: request.method.to_string(),
        path: request.path.clone(),
        headers: (&request.headers).into(),
        body: request.body.clone(),
        stream,
        slice: request.slice.map(slice),
    }
}
