//! Keeps each source's last reading, and decides when it is read again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::lock;
use tokio::time::Instant;

/// One source. Callers that come while it is being read share that reading, or its failure.
pub(super) struct CacheEntry<T> {
    last: tokio::sync::Mutex<Last<T>>,
    /// Set once the value may be stale: the age at which it is read again.
    max_age: Mutex<Option<Duration>>,
    read_began: Mutex<Instant>,
}

struct Last<T> {
    /// The latest that succeeded.
    reading: Option<Arc<T>>,
    failure: Option<Failure>,
    at: Instant,
}

impl<T> Default for CacheEntry<T> {
    fn default() -> Self {
        let last = Last { reading: None, failure: None, at: Instant::now() };
        Self { last: last.into(), max_age: Mutex::default(), read_began: Instant::now().into() }
    }
}

impl<T> CacheEntry<T> {
    /// `read` is given the reading that it replaces. If it fails, it is tried again after `retry_after`.
    pub(super) async fn get<F>(
        &self,
        retry_after: Duration,
        read: impl FnOnce(Option<Arc<T>>) -> F,
    ) -> Result<Arc<T>, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        let is_current = last.at > asked || lock(&self.max_age).is_none_or(|max_age| last.at.elapsed() < max_age);
        let held = last.failure.clone().map(Err).or_else(|| last.reading.clone().map(Ok));
        if let Some(outcome) = held.filter(|_| is_current) {
            return outcome;
        }
        *lock(&self.read_began) = Instant::now();
        let outcome = read(last.reading.clone()).await.map(Arc::new);
        *lock(&self.max_age) = outcome.is_err().then_some(retry_after);
        let reading = outcome.clone().ok().or(last.reading.take());
        *last = Last { reading, failure: outcome.clone().err(), at: Instant::now() };
        outcome
    }

    /// When the reading under way began, or now if there is none.
    pub(super) fn reading_since(&self) -> Instant {
        if self.last.try_lock().is_ok() { Instant::now() } else { *lock(&self.read_began) }
    }

    /// Has the source read again at its first use once the last outcome is `max_age` old.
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

    async fn get(entry: &CacheEntry<u32>, reads: &Cell<u32>, works: bool) -> Option<u32> {
        let read = async |_| {
            reads.set(reads.get() + 1);
            sleep(SECOND).await;
            if works { Ok(reads.get()) } else { Err(Failure::denied("no")) }
        };
        entry.get(Duration::ZERO, read).await.ok().map(|reading| *reading)
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_one_reading_and_one_failure() {
        let entry = CacheEntry::default();
        let reads = Cell::new(0);
        assert_eq!(tokio::join!(get(&entry, &reads, false), get(&entry, &reads, false)), (None, None));
        assert_eq!(tokio::join!(get(&entry, &reads, true), get(&entry, &reads, true)), (Some(2), Some(2)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reading_is_replaced_only_once_it_is_doubted_and_old() {
        let entry = CacheEntry::default();
        let reads = Cell::new(0);
        assert_eq!(get(&entry, &reads, true).await, Some(1));
        sleep(SECOND * 5).await;
        assert_eq!(get(&entry, &reads, true).await, Some(1));
        entry.doubt(SECOND * 10);
        assert_eq!(get(&entry, &reads, true).await, Some(1));
        sleep(SECOND * 5).await;
        assert_eq!(get(&entry, &reads, true).await, Some(2));
    }
}
