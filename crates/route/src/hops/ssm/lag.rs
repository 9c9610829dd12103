//! Tells when a session is working off a loss. The agent resends ten messages a second, oldest first, and whatever is
//! sent to a new stream is delivered only after all of them.

use std::time::Duration;

use tokio::time::Instant;

/// Half a second of repairs.
const MOST_MISSING: u64 = 5;
const MOST_LATE_MILLIS: i64 = 1500;
/// The agent waits at most a second before each resend.
const REPAIRS_ENDED_AFTER: Duration = Duration::from_millis(1500);

pub(super) struct Lag {
    began: Instant,
    /// The least time that a message has taken, which includes the difference between the two clocks.
    quickest_millis: i64,
    last_late: Option<Instant>,
    last_out_of_order: Option<Instant>,
    /// Messages that are known to be lost. Those at the end of a download are not, and show only by coming late.
    pub missing: u64,
}

impl Lag {
    pub(super) fn new(now: Instant) -> Self {
        Self { began: now, quickest_millis: i64::MAX, last_late: None, last_out_of_order: None, missing: 0 }
    }

    pub(super) fn delivered(&mut self, created_millis: i64, now: Instant) {
        let arrived_millis = i64::try_from((now - self.began).as_millis()).unwrap_or(i64::MAX);
        let took = arrived_millis.saturating_sub(created_millis);
        self.quickest_millis = self.quickest_millis.min(took);
        self.last_late = (took.saturating_sub(self.quickest_millis) > MOST_LATE_MILLIS).then_some(now);
    }

    /// A message came that was a duplicate, or must wait for an earlier one.
    pub(super) fn out_of_order(&mut self, now: Instant) {
        self.last_out_of_order = Some(now);
    }

    /// Whether a stream's silence may be a loss. The agent first resends all whose acknowledgements were lost.
    pub(super) fn is_repairing(&self, now: Instant) -> bool {
        self.missing > 0 || self.last_out_of_order.is_some_and(|at| now - at < REPAIRS_ENDED_AFTER)
    }

    pub(super) fn is_behind(&self, now: Instant) -> bool {
        self.missing > MOST_MISSING || self.last_late.is_some_and(|at| now - at < REPAIRS_ENDED_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_messages_show_a_loss_whatever_the_agents_clock_says() {
        for agent_began in [1, 1_800_000_000_000] {
            let began = Instant::now();
            let at = |seconds| began + Duration::from_secs(seconds);
            let mut lag = Lag::new(began);
            lag.delivered(agent_began, at(0));
            lag.delivered(agent_began + 9_000, at(10));
            assert!(!lag.is_behind(at(10)));
            lag.delivered(agent_began + 9_001, at(12));
            assert!(lag.is_behind(at(13)) && !lag.is_behind(at(14)));
        }
    }
}
