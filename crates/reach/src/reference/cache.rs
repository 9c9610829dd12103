//! Keeps each source's last reading, and decides when it is read again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kreach_net::{Failure, FailureKind};
use tokio::time::Instant;

use crate::lock;

/// One source. Callers that come while it is being read share that reading, or its failure.
pub(super) struct Slot<T> {
    last: tokio::sync::Mutex<Last<T>>,
    /// Once it is doubted: the age at which the reading is replaced.
    max_age: Mutex<Option<Duration>>,
}

struct Last<T> {
    reading: Option<Arc<T>>,
    failure: Option<Failure>,
    at: Instant,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { last: Last { reading: None, failure: None, at: Instant::now() }.into(), max_age: Mutex::default() }
    }
}

impl<T> Slot<T> {
    /// `read` is given the reading that it replaces. That one stays in use while its source is out of reach.
    pub(super) async fn get<F>(&self, read: impl FnOnce(Option<Arc<T>>) -> F) -> Result<Arc<T>, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        let is_old = lock(&self.max_age).is_some_and(|max_age| last.at.elapsed() >= max_age);
        match (&last.reading, &last.failure) {
            (Some(reading), _) if !is_old => return Ok(reading.clone()),
            (None, Some(failure)) if last.at > asked => return Err(failure.clone()),
            _ => {}
        }
        let outcome = match (read(last.reading.clone()).await, last.reading.take()) {
            (Err(failure), Some(previous)) if failure.kind == FailureKind::Unreachable => {
                tracing::debug!("keeping an earlier value: {failure}");
                Ok(previous)
            }
            (outcome, _) => {
                *lock(&self.max_age) = None;
                outcome.map(Arc::new)
            }
        };
        *last = Last { reading: outcome.clone().ok(), failure: outcome.clone().err(), at: Instant::now() };
        outcome
    }

    /// Has the source read again at its first use once the reading is `max_age` old.
    pub(super) fn doubt(&self, max_age: Duration) {
        let mut current = lock(&self.max_age);
        *current = Some(current.map_or(max_age, |current| current.min(max_age)));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn get(slot: &Slot<u32>, reads: &Cell<u32>, failure: Option<Failure>) -> Option<u32> {
        let read = async |_| {
            reads.set(reads.get() + 1);
            sleep(SECOND).await;
            failure.map_or(Ok(reads.get()), Err)
        };
        slot.get(read).await.ok().map(|reading| *reading)
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_one_reading_and_one_failure() {
        let (slot, reads) = Default::default();
        let refused = || get(&slot, &reads, Some(Failure::denied("no")));
        assert_eq!((tokio::join!(refused(), refused()), reads.get()), ((None, None), 1));
        assert_eq!(tokio::join!(get(&slot, &reads, None), get(&slot, &reads, None)), (Some(2), Some(2)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_doubted_reading_is_replaced_once_old_but_outlives_an_outage_of_its_source() {
        let (slot, reads) = Default::default();
        assert_eq!(get(&slot, &reads, None).await, Some(1));
        slot.doubt(SECOND * 10);
        assert_eq!(get(&slot, &reads, None).await, Some(1));
        sleep(SECOND * 10).await;
        assert_eq!(get(&slot, &reads, Some(Failure::unreachable("down"))).await, Some(1));
        sleep(SECOND * 10).await;
        assert_eq!(get(&slot, &reads, None).await, Some(3));
        slot.doubt(Duration::ZERO);
        assert_eq!(get(&slot, &reads, Some(Failure::denied("revoked"))).await, None);
    }
}
