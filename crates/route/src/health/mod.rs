//! The one state machine that says whether a route, or a part of one, is up, suspect or down.
//!
//! ```text
//!         silent for `suspect_after`           silent for `down_after`
//!   Up ──────────────────────────────▶ Suspect ───────────────────────▶ Down
//!    ▲                                    │
//!    └────────────── heard ───────────────┘
//! ```
//!
//! Whoever waits on a route keeps a [`Health`], tells it what it hears, and acts on its [`State`]. The durations are
//! all in [`limits`]. Time for which kreach was suspended, as by Ctrl-Z, is not silence, since nothing was listening.

pub mod limits;

use std::time::Duration;

use kreach_net::{Failure, FailureKind};
use kreach_os::awake;
pub use limits::Limits;
use tokio::time::Instant;

/// How often a waiter looks again at what it cannot be woken for.
pub const TICK: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Up,
    /// An answer is overdue or an attempt has failed. Clients wait while kreach probes or reconnects.
    Suspect,
    /// Waiting longer would not help, or would let a client time out and act on that.
    Down,
}

impl State {
    /// Where a failed attempt leaves a route. A refused login or a wrong setting does not pass with time.
    pub fn after(failure: &Failure) -> Self {
        match failure.kind {
            FailureKind::Denied | FailureKind::Invalid => Self::Down,
            FailureKind::Unreachable | FailureKind::Missing | FailureKind::Rejected => Self::Suspect,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Health {
    limits: Limits,
    silence: Duration,
    counted_until: Instant,
    /// How long the silence had lasted when the network was next seen to work.
    outage: Option<Duration>,
}

impl Health {
    /// The silence starts now.
    pub fn new(limits: Limits) -> Self {
        Self { limits, silence: Duration::ZERO, counted_until: Instant::now(), outage: None }
    }

    /// The silence started earlier, while nobody was counting it.
    pub fn silent_since(limits: Limits, since: Instant) -> Self {
        Self { silence: since.elapsed().min(limits::LONGEST_UNNOTICED), ..Self::new(limits) }
    }

    pub fn state(&self) -> State {
        match self.silence {
            silence if silence >= self.down_after() => State::Down,
            silence if silence >= self.limits.suspect_after => State::Suspect,
            _ => State::Up,
        }
    }

    pub fn heard(&mut self) {
        *self = Self::new(self.limits);
    }

    /// Something else has got through, so this silence is no longer the network's.
    pub fn network_works(&mut self) {
        self.outage.get_or_insert(self.silence);
    }

    /// Keeps the silence that has been counted.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Waits for a [`TICK`] or for the next state, whichever is sooner, and counts that as silence. May be cancelled.
    pub async fn tick(&mut self) -> State {
        let thresholds = [self.limits.suspect_after, self.down_after()];
        let ahead = thresholds.into_iter().filter(|at| *at > self.silence).map(|at| at - self.silence);
        let due = self.counted_until + ahead.fold(TICK, Duration::min);
        tokio::time::sleep_until(due).await;
        if !awake::was_suspended(due) {
            self.silence += self.counted_until.elapsed();
        }
        self.counted_until = Instant::now();
        self.state()
    }

    /// Returns once the silence has led to `state`, or beyond it.
    pub async fn until(&mut self, state: State) {
        while self.state() < state {
            self.tick().await;
        }
    }

    /// `None` if the silence leads to `state` before `work` is done.
    pub async fn before<T>(&mut self, state: State, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.until(state) => None,
        }
    }

    /// TCP retransmits by doubling, so a connection that has outlasted an outage of T is heard again by 2T.
    fn down_after(&self) -> Duration {
        let overdue = self.outage.zip(self.limits.margin_after_outage).map(|(outage, margin)| outage * 2 + margin);
        overdue.map_or(self.limits.down_after, |overdue| overdue.min(self.limits.down_after))
    }
}

#[cfg(test)]
mod tests;
