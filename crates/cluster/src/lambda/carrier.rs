//! Gets one request through the relay: waits for a turn, tries again where that is harmless, and gives up when the
//! route has been down for the cluster's route timeout. Throttling is waited out for longer, if the client can wait.

use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderMap, Response, StatusCode};
use hyper::body::Incoming;
use kreach_front::{Body, Capabilities, Carrier, LossNotifier, Progress, Reply, Request, SendError, Status};
use kreach_input::Ui;
use kreach_net::{Backoff, Failure, FailureKind};
use kreach_relay::wire::MAX_BODY_BYTES;
use kreach_route::health::limits::PROBE_AFTER;
use kreach_route::health::{Health, Limits, State};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::exec::Exec;
use super::relay::Relay;
use super::throttling::{LONGEST_THROTTLING, Throttling};
use crate::source::LocalSource;

/// The longest that a dead route takes to fail an attempt. One that failed later than that was working at first.
const TIME_TO_NOTICE: Duration = Duration::from_secs(18);
/// Each is an invocation that runs, and costs, all the time.
const MAX_FOLLOWERS: usize = 256;
const NEEDS_TWO_WAYS: &str = "needs a two-way connection, and a Lambda function accepts none";

pub(super) struct LambdaCarrier {
    source: Arc<LocalSource>,
    ui: Arc<dyn Ui>,
    throttling: Throttling,
    explained_wait: Once,
    relay: Arc<Relay>,
    turns: Arc<Semaphore>,
    /// Changes whenever the API server answers anything.
    heard: watch::Sender<()>,
    /// Held by the one request that is probing the route for all.
    probing: tokio::sync::Mutex<()>,
}

#[async_trait]
impl Carrier for LambdaCarrier {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "a `lambda` hop",
            alternative: "use an `ssm` hop",
            max_body_bytes: MAX_BODY_BYTES,
            max_followers: MAX_FOLLOWERS,
            streams: self.relay.streams(),
            outlasts_outages: false,
        }
    }

    async fn send(&self, request: &Request, notifier: &LossNotifier) -> Result<Reply, SendError> {
        let mut reply = self.send_as_it_is(request, notifier).await?;
        if reply.status == StatusCode::UNAUTHORIZED && !request.is_proxied() {
            let mut renewed = request.clone();
            // The API server has not acted on a request whose login it refused.
            if self.source.replace_refused_token(&mut renewed.headers).await {
                reply = self.send_as_it_is(&renewed, notifier).await?;
            }
        }
        Ok(reply)
    }

    async fn upgrade(&self, what: &str, request: http::Request<Incoming>, notifier: &LossNotifier) -> Response<Body> {
        let exec = Exec { relay: self.relay.clone(), notifier: notifier.clone(), patience: self.source.route_timeout };
        let refuse = |why| Status::new(StatusCode::BAD_REQUEST, format!("{what} {why}; use an `ssm` hop for this"));
        let answer = if what == "exec" { exec.accept(request) } else { Err(NEEDS_TWO_WAYS) };
        kreach_front::whole(answer.unwrap_or_else(|why| refuse(why).to_response()))
    }

    fn slice_length(&self, age: Duration) -> Duration {
        self.throttling.slice_length(age)
    }

    async fn renew_token(&self, headers: &mut HeaderMap) {
        self.source.renew_token(headers).await;
    }
}

impl LambdaCarrier {
    pub(super) fn new(relay: Relay, source: Arc<LocalSource>, ui: Arc<dyn Ui>, concurrency: usize) -> Self {
        Self {
            source,
            ui,
            throttling: Throttling::default(),
            explained_wait: Once::new(),
            relay: relay.into(),
            turns: Arc::new(Semaphore::new(concurrency)),
            heard: watch::Sender::new(()),
            probing: Default::default(),
        }
    }

    async fn send_as_it_is(&self, request: &Request, notifier: &LossNotifier) -> Result<Reply, SendError> {
        if request.slice.is_some() {
            self.throttling.give_way().await;
            return self.send_with_retries(request, notifier).await;
        }
        tokio::select! {
            biased;
            outcome = self.send_with_retries(request, notifier) => outcome,
            failure = self.route_lost() => Err(overdue(SendError::unknown(failure), self.source.route_timeout)),
        }
    }

    async fn send_with_retries(&self, request: &Request, notifier: &LossNotifier) -> Result<Reply, SendError> {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut allowed = self.source.route_timeout;
        let mut down_since = None;
        let mut _waiting = None;
        loop {
            // A slice is meant to wait, and takes no turn, so that watches cannot starve other requests. No turn is
            // kept between attempts, so that a request which may wait for long holds up none that may not.
            let turn = match request.slice {
                Some(_) => None,
                None => self.turns.clone().acquire_owned().await.ok(),
            };
            let started = Instant::now();
            let error = match self.relay.attempt(request).await {
                Ok(reply) => {
                    self.heard.send_replace(());
                    return Ok(reply.holding(turn).into_reply());
                }
                Err(error) => error,
            };
            drop(turn);
            tracing::debug!(progress = ?error.progress, "{}", error.failure);
            if !error.is_harmless(request.is_read()) || !self.is_worth_repeating(&error).await {
                return Err(error);
            }
            let is_throttled = error.progress == Progress::Throttled;
            _waiting = is_throttled.then(|| self.throttling.throttled());
            let down_since = *down_since.get_or_insert(started + started.elapsed().saturating_sub(TIME_TO_NOTICE));
            if timeout_at(down_since + allowed, backoff.wait()).await.is_ok() {
                continue;
            }
            let may_wait = is_throttled && allowed < LONGEST_THROTTLING && !names_terraform(request);
            if !may_wait || !notifier.client_can_wait(&error).await {
                return Err(overdue(error, allowed));
            }
            self.explained_wait.call_once(|| self.ui.note(&format!("still waiting: {}", error.failure.one_line())));
            allowed = LONGEST_THROTTLING.min(allowed + self.source.route_timeout.max(PROBE_AFTER));
        }
    }

    async fn is_worth_repeating(&self, error: &SendError) -> bool {
        match error.failure.kind {
            FailureKind::Unreachable | FailureKind::Missing => true,
            FailureKind::Invalid => error.progress == Progress::NotSent && self.source.has_moved().await,
            FailureKind::Denied | FailureKind::Rejected => false,
        }
    }

    /// Returns if nothing gets through for the route timeout. An attempt alone cannot tell a dead route from a slow
    /// API server before the client times out.
    async fn route_lost(&self) -> Failure {
        let limits = Limits::carried_request(self.source.route_timeout);
        let mut heard = self.heard.subscribe();
        let mut failure = Failure::unreachable("Lambda does not answer").with_hint("check this machine's network");
        loop {
            let mut health = Health::new(limits);
            if health.before(State::Suspect, heard.changed()).await.is_some() {
                continue;
            }
            let recovered = async {
                tokio::select! {
                    biased;
                    _ = heard.changed() => {}
                    () = self.probe_until_answered(&mut failure, limits.suspect_after() / 4) => {}
                }
            };
            if health.before(State::Down, recovered).await.is_none() {
                return failure;
            }
        }
    }

    async fn probe_until_answered(&self, last_failure: &mut Failure, pause: Duration) {
        loop {
            let _probing = self.probing.lock().await;
            match self.relay.probe().await {
                // The slow request that is being checked on may itself hold the last execution.
                Ok(()) | Err(SendError { progress: Progress::Throttled, .. }) => return self.heard.send_replace(()),
                Err(error) => *last_failure = error.failure,
            }
            sleep(pause).await;
        }
    }
}

/// A provider that was given kubectl's kubeconfig looks like any other client to the proxy.
fn names_terraform(request: &Request) -> bool {
    let agent = request.headers.get(http::header::USER_AGENT).and_then(|agent| agent.to_str().ok());
    agent.is_some_and(|agent| agent.to_lowercase().contains("terraform"))
}

fn overdue(mut error: SendError, waited: Duration) -> SendError {
    error.failure.kind = FailureKind::Unreachable;
    error.failure.message += &format!(" (waited {waited:?})");
    error
}
