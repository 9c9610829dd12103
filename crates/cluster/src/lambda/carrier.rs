//! Gets one request through the relay: waits for a turn, tries again where that is harmless, and gives up when the
//! route has been down for the cluster's route timeout. Throttling is waited out for longer, if the client can wait.

use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use kreach_input::Ui;
use kreach_net::{Backoff, Failure, FailureKind};
use kreach_os::lock;
use kreach_relay::wire::Request;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Facade;
use super::crowding::{Crowding, THROTTLED_PATIENCE};
use super::herald::Herald;
use super::relay::{Relay, is_read};
use super::reply::Reply;
use super::setback::{Progress, Setback};

/// A request that has waited this long has the route checked, as often again, for as long as it waits.
const CHECK_AFTER: Duration = Duration::from_secs(4);
/// The longest that a dead route takes to fail an attempt. One that failed later than that was working at first.
const TIME_TO_NOTICE: Duration = Duration::from_secs(18);

pub(super) struct Carrier {
    pub facade: Arc<Facade>,
    pub ui: Arc<dyn Ui>,
    pub crowding: Crowding,
    explained_wait: Once,
    relay: Relay,
    turns: Arc<Semaphore>,
    /// When the API server last answered anything.
    last_heard: Mutex<Instant>,
    /// Held by the one request that is checking the route for all.
    checking: tokio::sync::Mutex<()>,
}

impl Carrier {
    pub(super) fn new(relay: Relay, facade: Arc<Facade>, ui: Arc<dyn Ui>, concurrency: usize) -> Self {
        let (turns, last_heard) = (Arc::new(Semaphore::new(concurrency)), Mutex::new(Instant::now()));
        Self {
            facade,
            ui,
            crowding: Crowding::default(),
            explained_wait: Once::new(),
            relay,
            turns,
            last_heard,
            checking: Default::default(),
        }
    }

    pub(super) fn streams(&self) -> bool {
        self.relay.streams()
    }

    pub(super) async fn send(&self, request: &Request, herald: &Herald) -> Result<Reply, Setback> {
        if request.slice.is_some() {
            self.crowding.give_way().await;
            return self.persist(request, herald).await;
        }
        tokio::select! {
            biased;
            outcome = self.persist(request, herald) => outcome,
            failure = self.route_lost() => Err(overdue(Setback::unknown(failure), self.facade.route_timeout)),
        }
    }

    async fn persist(&self, request: &Request, herald: &Herald) -> Result<Reply, Setback> {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let mut allowed = self.facade.route_timeout;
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
            let setback = match self.relay.attempt(request).await {
                Ok(reply) => {
                    *lock(&self.last_heard) = Instant::now();
                    return Ok(reply.holding(turn));
                }
                Err(setback) => setback,
            };
            drop(turn);
            tracing::debug!(progress = ?setback.progress, "{}", setback.failure);
            if !setback.is_harmless(is_read(request)) || !self.is_worth_repeating(&setback).await {
                return Err(setback);
            }
            let is_throttled = setback.progress == Progress::Throttled;
            _waiting = is_throttled.then(|| self.crowding.throttled());
            let down_since = *down_since.get_or_insert(started + started.elapsed().saturating_sub(TIME_TO_NOTICE));
            if timeout_at(down_since + allowed, backoff.wait()).await.is_ok() {
                continue;
            }
            let may_wait = is_throttled && allowed < THROTTLED_PATIENCE && !names_terraform(request);
            if !may_wait || !herald.client_can_wait(&setback).await {
                return Err(overdue(setback, allowed));
            }
            self.explained_wait.call_once(|| self.ui.note(&format!("still waiting: {}", setback.failure.one_line())));
            allowed = THROTTLED_PATIENCE.min(allowed + self.facade.route_timeout.max(CHECK_AFTER));
        }
    }

    async fn is_worth_repeating(&self, setback: &Setback) -> bool {
        match setback.failure.kind {
            FailureKind::Unreachable | FailureKind::Missing => true,
            FailureKind::Invalid => setback.progress == Progress::NotSent && self.facade.has_moved().await,
            FailureKind::Denied | FailureKind::Rejected => false,
        }
    }

    /// Returns if nothing gets through for the route timeout. An attempt alone cannot tell a dead route from a slow
    /// API server before the client's own patience runs out.
    async fn route_lost(&self) -> Failure {
        let started = Instant::now();
        let quiet_since = || started.max(*lock(&self.last_heard));
        // A little later than `persist` gives up, which knows better what became of the request.
        let deadline = || quiet_since() + self.facade.route_timeout + Duration::from_secs(1);
        let interval = CHECK_AFTER.min(self.facade.route_timeout / 2);
        let mut failure = Failure::unreachable("Lambda does not answer").with_hint("check this machine's network");
        while Instant::now() < deadline() {
            sleep_until(quiet_since() + interval).await;
            let check = async {
                let _checking = self.checking.lock().await;
                if quiet_since().elapsed() < interval {
                    return;
                }
                match self.relay.probe().await {
                    // The slow request that is being checked on may itself hold the last slot.
                    Ok(()) | Err(Setback { progress: Progress::Throttled, .. }) => {
                        *lock(&self.last_heard) = Instant::now()
                    }
                    Err(setback) => {
                        failure = setback.failure;
                        sleep(interval / 4).await;
                    }
                }
            };
            let _ = timeout_at(deadline(), check).await;
        }
        failure
    }
}

/// A provider that was given kubectl's kubeconfig looks like any other client to the proxy.
fn names_terraform(request: &Request) -> bool {
    let headers = request.headers.to_map().unwrap_or_default();
    let agent = headers.get(http::header::USER_AGENT).and_then(|agent| agent.to_str().ok());
    agent.is_some_and(|agent| agent.to_lowercase().contains("terraform"))
}

fn overdue(mut setback: Setback, waited: Duration) -> Setback {
    setback.failure.kind = FailureKind::Unreachable;
    setback.failure.message += &format!(" (waited {waited:?})");
    setback
}
