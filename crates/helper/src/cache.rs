//! Caches a credential until it is close to expiry. Concurrent callers wait for one fetch.
//!
//! Expiry is judged by the wall clock, which keeps running while the machine sleeps.

use std::time::{Duration, SystemTime};

use kreach_net::{Failure, FailureKind};
use tokio::sync::Mutex;
use tokio::time::Instant;

pub struct Expiring<T> {
    pub value: T,
    /// From this time on, the next caller fetches a new value.
    pub renew_at: SystemTime,
    /// Until this time, the value is still used if renewing it fails. `None` means no limit.
    pub expires_at: Option<SystemTime>,
}

pub struct ExpiringCache<T> {
    remember_refusal_for: Duration,
    /// Held during a fetch, so that there is only one at a time.
    state: Mutex<State<T>>,
}

struct State<T> {
    current: Option<Expiring<T>>,
    last_refusal: Option<(Instant, Failure)>,
}

impl<T: Clone> ExpiringCache<T> {
    /// After a refused fetch, callers get the same refusal for `remember_refusal_for` without another fetch. A service
    /// that was unreachable is always tried again.
    pub fn new(remember_refusal_for: Duration) -> Self {
        Self { remember_refusal_for, state: Mutex::new(State { current: None, last_refusal: None }) }
    }

    /// The cached value. `fetch` is awaited only if there is none, or it is due for renewal.
    pub async fn get(&self, fetch: impl Future<Output = Result<Expiring<T>, Failure>>) -> Result<T, Failure> {
        let mut state = self.state.lock().await;
        if let Some(current) = state.current.as_ref().filter(|current| SystemTime::now() < current.renew_at) {
            return Ok(current.value.clone());
        }
        let failure = match &state.last_refusal {
            Some((at, refusal)) if at.elapsed() < self.remember_refusal_for => refusal.clone(),
            _ => match fetch.await {
                Ok(fetched) => return Ok(state.current.insert(fetched).value.clone()),
                Err(failure) => {
                    let is_refusal = failure.kind != FailureKind::Unreachable;
                    state.last_refusal = is_refusal.then(|| (Instant::now(), failure.clone()));
                    failure
                }
            },
        };
        match &state.current {
            Some(current) if current.expires_at.is_none_or(|at| SystemTime::now() < at) => Ok(current.value.clone()),
            _ => Err(failure),
        }
    }

    /// Drops the cached value if it matches, so that the next caller fetches a new one.
    pub async fn forget_if(&self, matches: impl FnOnce(&T) -> bool) {
        self.state.lock().await.current.take_if(|current| matches(&current.value));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Takes a second. The times are in minutes from now.
    async fn fetched(value: u32, renew_in: i64, expires_in: i64) -> Result<Expiring<u32>, Failure> {
        sleep(SECOND).await;
        let at = |minutes| SystemTime::from(jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes));
        Ok(Expiring { value, renew_at: at(renew_in), expires_at: Some(at(expires_in)) })
    }

    async fn refused() -> Result<Expiring<u32>, Failure> {
        Err(Failure::denied("refused"))
    }

    #[tokio::test(start_paused = true)]
    async fn concurrent_callers_share_one_fetch() {
        let cache = ExpiringCache::new(Duration::ZERO);
        let (first, second) = tokio::join!(cache.get(fetched(1, 5, 10)), cache.get(fetched(2, 5, 10)));
        assert_eq!((first.ok(), second.ok()), (Some(1), Some(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_value_outlasts_a_failed_renewal_only_until_it_expires() {
        let cache = ExpiringCache::new(Duration::ZERO);
        cache.get(fetched(1, -1, 10)).await.unwrap();
        assert_eq!(cache.get(refused()).await.ok(), Some(1));
        assert_eq!(cache.get(fetched(2, -2, -1)).await.ok(), Some(2));
        assert!(cache.get(refused()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_remembered_for_a_while_and_an_outage_is_not() {
        let cache = ExpiringCache::new(SECOND * 5);
        assert!(cache.get(async { Err(Failure::unreachable("down")) }).await.is_err());
        assert_eq!(cache.get(refused()).await.unwrap_err().message, "refused");
        assert!(cache.get(fetched(1, 5, 10)).await.is_err());
        sleep(SECOND * 5).await;
        assert_eq!(cache.get(fetched(2, 5, 10)).await.ok(), Some(2));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_matching_value_is_forgotten() {
        let cache = ExpiringCache::new(Duration::ZERO);
        cache.get(fetched(1, 5, 10)).await.unwrap();
        cache.forget_if(|value| *value == 0).await;
        assert_eq!(cache.get(fetched(2, 5, 10)).await.ok(), Some(1));
        cache.forget_if(|value| *value == 1).await;
        assert_eq!(cache.get(fetched(3, 5, 10)).await.ok(), Some(3));
    }
}
