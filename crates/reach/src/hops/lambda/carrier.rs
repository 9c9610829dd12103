//! Gets one request through the relay: waits for a turn, tries again where that is harmless, and gives up when the
//! route has been down for the cluster's route timeout.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kreach_net::{Backoff, Failure, FailureKind};
use kreach_relay::wire::Request;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Facade;
use super::relay::{Relay, is_read};
use super::reply::Reply;
use super::setback::{Progress, Setback};
use crate::{Ui, lock};

/// A request that has waited this long has the route checked, as often again, for as long as it waits.
const CHECK_AFTER: Duration = Duration::from_secs(4);
/// The longest that a dead route takes to fail an attempt. One that failed later than that was working at first.
const TIME_TO_NOTICE: Duration = Duration::from_secs(18);

pub(super) struct Carrier {
    pub facade: Arc<Facade>,
    pub ui: Arc<dyn Ui>,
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
        Self { facade, ui, relay, turns, last_heard, checking: Default::default() }
    }

    pub(super) fn streams(&self) -> bool {
        self.relay.streams()
    }

    pub(super) async fn send(&self, request: &Request) -> Result<Reply, Setback> {
        // A slice is meant to wait, and takes no turn, so that watches cannot starve other requests.
        if request.slice.is_some() {
            return self.persist(request).await;
        }
        let in_turn = async {
            let turn = self.turns.clone().acquire_owned().await.ok();
            self.persist(request).await.map(|reply| reply.holding(turn))
        };
        tokio::select! {
            biased;
            outcome = in_turn => outcome,
            failure = self.route_lost() => Err(self.overdue(Setback::unknown(failure))),
        }
    }

    async fn persist(&self, request: &Request) -> Result<Reply, Setback> {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        let (started, mut deadline) = (Instant::now(), None);
        loop {
            let setback = match self.relay.attempt(request).await {
                Ok(reply) => {
                    *lock(&self.last_heard) = Instant::now();
                    return Ok(reply);
                }
                Err(setback) => setback,
            };
            tracing::debug!(progress = ?setback.progress, "{}", setback.failure);
            if !setback.is_harmless(is_read(request)) || !self.is_worth_repeating(&setback).await {
                return Err(setback);
            }
            let down_since = started + started.elapsed().saturating_sub(TIME_TO_NOTICE);
            let deadline = *deadline.get_or_insert(down_since + self.facade.route_timeout);
            if timeout_at(deadline, backoff.wait()).await.is_err() {
                return Err(self.overdue(setback));
            }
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

    fn overdue(&self, mut setback: Setback) -> Setback {
        setback.failure.kind = FailureKind::Unreachable;
        setback.failure.message += &format!(" (waited {:?})", self.facade.route_timeout);
        setback
    }
}
