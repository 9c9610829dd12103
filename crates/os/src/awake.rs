//! Timers that do not count the time for which kreach was suspended, as by Ctrl-Z.
//!
//! Nothing is read from the network during a suspension. A plain timer would fire at the moment that kreach resumes,
//! before the answer that it waits for has been seen.

use std::time::Duration;

use tokio::time::Instant;

const TICK: Duration = Duration::from_millis(500);
/// A timer that is this late was suspended, and not merely kept waiting by other work.
const SUSPENDED_AFTER: Duration = Duration::from_secs(1);

/// Whether a timer that was `due` then, and has fired only now, shows a suspension.
pub fn was_suspended(due: Instant) -> bool {
    due.elapsed() > SUSPENDED_AFTER
}

/// Returns at `deadline`, which is put off by each suspension since this call.
pub async fn sleep_until(mut deadline: Instant) {
    while Instant::now() < deadline {
        let due = deadline.min(Instant::now() + TICK);
        tokio::time::sleep_until(due).await;
        if was_suspended(due) {
            deadline += due.elapsed() + TICK;
        }
    }
}

pub async fn sleep(duration: Duration) {
    sleep_until(Instant::now() + duration).await;
}

/// `None` if the deadline came first.
pub async fn timeout_at<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep_until(deadline) => None,
    }
}

/// `None` if the time ran out first.
pub async fn timeout<T>(duration: Duration, work: impl Future<Output = T>) -> Option<T> {
    timeout_at(Instant::now() + duration, work).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_suspension_puts_the_deadline_off() {
        let started = Instant::now();
        sleep(Duration::from_secs(10)).await;
        assert_eq!(started.elapsed().as_secs(), 10);

        let started = Instant::now();
        let suspension = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            tokio::time::advance(Duration::from_secs(30)).await;
        };
        tokio::join!(sleep(Duration::from_secs(10)), suspension);
        assert_eq!(started.elapsed().as_secs(), 40);
    }
}
