//! Shares out a concurrency limit that is too low for everything at once.
//!
//! Lambda does not tell a function that its caller has gone, so a slice of a watch holds one of the account's concurrent
//! executions to its end. Slices are therefore short while a watch is young, and after Lambda has throttled anything.

use std::sync::Mutex;
use std::time::Duration;

use kreach_os::lock;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// An abandoned watch or log goes on costing for at most this long, and a few seconds.
const LONGEST_SLICE: Duration = Duration::from_secs(45);
const SHORTEST_SLICE: Duration = Duration::from_secs(3);
const SHORT_SLICES_FOR: Duration = Duration::from_secs(300);
/// Longer than the pause between the attempts of a throttled request.
const GIVE_WAY_FOR: Duration = Duration::from_millis(1500);
/// Long enough for the slices of any kreach to end, twice over.
pub(super) const LONGEST_THROTTLING: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Throttling {
    last_throttled: Mutex<Option<Instant>>,
    /// Each throttled request holds a receiver.
    waiting: watch::Sender<()>,
}

impl Throttling {
    /// The request counts as waiting until the returned value is dropped.
    pub(super) fn throttled(&self) -> watch::Receiver<()> {
        *lock(&self.last_throttled) = Some(Instant::now());
        self.waiting.subscribe()
    }

    /// Lets throttled requests have the execution that a watch has just freed.
    pub(super) async fn give_way(&self) {
        let _ = timeout(GIVE_WAY_FOR, self.waiting.closed()).await;
    }

    /// How long the next slice of a watch or a log of this age may last.
    pub(super) fn slice_length(&self, age: Duration) -> Duration {
        if lock(&self.last_throttled).is_some_and(|at| at.elapsed() < SHORT_SLICES_FOR) {
            return SHORTEST_SLICE;
        }
        (age / 2).clamp(SHORTEST_SLICE, LONGEST_SLICE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slices_grow_with_age_unless_lambda_has_lately_throttled() {
        let throttling = Throttling::default();
        let lengths = || [0, 20, 3600].map(|age| throttling.slice_length(Duration::from_secs(age)).as_secs());
        assert_eq!(lengths(), [3, 10, 45]);
        drop(throttling.throttled());
        assert_eq!(lengths(), [3, 3, 3]);
        tokio::time::sleep(SHORT_SLICES_FOR).await;
        assert_eq!(lengths(), [3, 10, 45]);
    }
}
