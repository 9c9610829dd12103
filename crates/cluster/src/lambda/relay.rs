//! One deployed relay: waking it, and making one attempt at a request. Trying again is the carrier's business.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::lambda::{self, Delivery, Function};
use kreach_input::Ui;
use kreach_net::http::HttpClient;
use kreach_net::{Backoff, Failure, FailureKind};
use kreach_os::lock;
use kreach_relay::wire::Request;
use tokio::time::{Instant, sleep, timeout};

use super::Facade;
use super::crowding::THROTTLED_PATIENCE;
use super::reply::{Frames, Reply, silence};
use super::setback::{Progress, Setback};

/// The API server ends any ordinary request within a minute.
const LONG_PATIENCE: Duration = Duration::from_secs(75);
/// Three missed heartbeats, for a request that can simply be made again.
const SHORT_PATIENCE: Duration = Duration::from_secs(13);
/// After this long without a word, a read also tries a new connection, in case a NAT has dropped the old one.
const DOUBT_AFTER: Duration = Duration::from_millis(2500);
/// A reply that takes longer than this may be one that the client follows as it comes.
const READ_AHEAD_FOR: Duration = Duration::from_secs(2);
const LONGEST_WAKING: Duration = Duration::from_secs(600);
/// Passing failures in a row that a first request puts up with.
const FIRST_ATTEMPTS: u32 = 4;

pub(super) struct Relay {
    aws: Aws,
    function: Function,
    facade: Arc<Facade>,
    delivery: Delivery,
    pool: Mutex<HttpClient>,
}

impl Relay {
    /// Returns once a request has been through to the API server, streamed if `delivery` asks and Lambda allows.
    pub(super) async fn wake(
        aws: Aws,
        function: Function,
        facade: Arc<Facade>,
        delivery: Delivery,
        ui: &dyn Ui,
    ) -> Result<Self, Failure> {
        let mut relay = Self { pool: Mutex::new(aws.http().clone()), aws, function, facade, delivery };
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));
        let (started, mut failures, mut waking) = (Instant::now(), 0, None);
        let mut throttled = None;
        loop {
            let Err(setback) = relay.settle_delivery().await else { return Ok(relay) };
            if setback.progress == Progress::Waking && started.elapsed() < LONGEST_WAKING {
                waking.get_or_insert_with(|| {
                    ui.note(&format!("waiting for the function {} to wake; that can take minutes", relay.function));
                    ui.progress(&format!("waking {}", relay.function))
                });
            } else if setback.progress == Progress::Throttled && started.elapsed() < THROTTLED_PATIENCE {
                throttled.get_or_insert_with(|| {
                    ui.note(&format!("waiting for Lambda to have room for the function {}", relay.function));
                    ui.progress(&format!("waiting for {}", relay.function))
                });
            } else {
                failures += 1;
                if !setback.may_pass() || failures == FIRST_ATTEMPTS || started.elapsed() > SHORT_PATIENCE / 2 {
                    return Err(relay.explain(setback.failure));
                }
            }
            backoff.wait().await;
        }
    }

    /// Any answer from the API server will do, a 401 included, so no token is sent to a function as yet unproven.
    pub(super) async fn probe(&self) -> Result<(), Setback> {
        self.attempt(&Request { method: "GET".into(), path: "/version".into(), ..Request::default() }).await.map(drop)
    }

    /// AWS does not say how streaming fails where it is unavailable, so this goes by what works: a plain Invoke
    /// between two streamed attempts that do not.
    async fn settle_delivery(&mut self) -> Result<(), Setback> {
        let Err(setback) = self.probe().await else { return Ok(()) };
        if !self.streams() || (setback.may_pass() && setback.progress != Progress::Unknown) {
            return Err(setback);
        }
        self.delivery = Delivery::Whole;
        let plain = self.probe().await;
        self.delivery = Delivery::Streamed;
        plain?;
        if let Err(setback) = self.probe().await {
            if setback.progress == Progress::Throttled {
                return Err(setback);
            }
            tracing::debug!("using plain Invoke, since streaming failed: {}", setback.failure);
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
    pub(super) async fn attempt(&self, request: &Request) -> Result<Reply, Setback> {
        let server = self.facade.real_server().await.map_err(Setback::not_sent)?.to_string();
        let payload = Request { server, stream: self.streams(), ..request.clone() }.encode();
        let payload = payload.map_err(|error| Setback::not_sent(Failure::invalid(error.to_string())))?;
        let patience = if is_read(request) && self.streams() { SHORT_PATIENCE } else { LONG_PATIENCE };
        let sent = Instant::now();
        let frames = if is_read(request) && request.slice.is_none() {
            self.invoke_read(payload, patience).await?
        } else {
            // On a pooled connection that had died, a write's fate would be unknown, and a slice would seem idle.
            self.invoke(self.new_pool(), payload, patience).await?
        };
        let mut reply = Reply::read_head(frames).await?;
        if !self.streams() {
            reply.began = sent;
        }
        if request.slice.is_none() {
            let limit = if self.streams() { READ_AHEAD_FOR } else { Duration::MAX };
            timeout(limit, reply.read_ahead()).await.unwrap_or(Ok(()))?;
            reply.frames.patience = LONG_PATIENCE;
        }
        Ok(reply)
    }

    async fn invoke_read(&self, payload: Bytes, patience: Duration) -> Result<Frames, Setback> {
        let pool = lock(&self.pool).clone();
        let second = async {
            sleep(DOUBT_AFTER).await;
            let pool = self.new_pool();
            *lock(&self.pool) = pool.clone();
            self.invoke(pool, payload.clone(), patience).await
        };
        tokio::select! {
            frames = self.invoke(pool, payload.clone(), patience) => frames,
            // It may be throttled by the very invocation that it doubts.
            Ok(frames) = second => Ok(frames),
        }
    }

    async fn invoke(&self, http: HttpClient, payload: Bytes, patience: Duration) -> Result<Frames, Setback> {
        let invoking = lambda::invoke(&self.aws, &http, &self.function, self.delivery, payload);
        let output = timeout(patience, invoking).await.map_err(|_| silence(patience))??;
        Frames::first_of(output, patience).await
    }

    fn new_pool(&self) -> HttpClient {
        HttpClient::new(self.aws.http().connector().clone())
    }
}

/// Whether sending it twice does no harm.
pub(super) fn is_read(request: &Request) -> bool {
    matches!(&*request.method, "GET" | "HEAD" | "OPTIONS")
}
