//! Waits, within the run's patience, for what a cloud or a provider has yet to do.

use std::time::Duration;

use kreach_net::{Backoff, Failure};
use tokio::time::Instant;

use super::options::{Options, Progress};

/// Why there is no answer.
pub(super) enum Unknown {
    /// Completes "waiting for …".
    NotYet(String),
    Failed(Failure),
}

impl From<Failure> for Unknown {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Looks until there is an answer or a failure.
pub(super) async fn once_known<T>(
    options: &Options<'_>,
    look: impl AsyncFn() -> Result<T, Unknown>,
) -> Result<T, Failure> {
    let mut waiting = Waiting::new(options);
    loop {
        match look().await {
            Ok(known) => return Ok(known),
            Err(Unknown::Failed(failure)) => return Err(failure),
            Err(Unknown::NotYet(what)) => waiting.pause(&what).await?,
        }
    }
}

pub(super) struct Waiting<'a> {
    options: &'a Options<'a>,
    since: Instant,
    backoff: Backoff,
    announced: String,
}

impl<'a> Waiting<'a> {
    pub(super) fn new(options: &'a Options<'a>) -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        Self { options, since: Instant::now(), backoff, announced: String::new() }
    }

    pub(super) async fn pause(&mut self, what: &str) -> Result<(), Failure> {
        let Some(left) = self.options.patience.checked_sub(self.since.elapsed()) else {
            return Err(Failure::unreachable(format!("gave up waiting for {what}"))
                .with_hint("run this again to carry on from here, with a longer --wait if need be"));
        };
        if self.announced != what {
            what.clone_into(&mut self.announced);
            (self.options.progress)(Progress::Waiting(what));
        }
        tokio::time::sleep(self.backoff.next_delay().min(left)).await;
        Ok(())
    }
}
