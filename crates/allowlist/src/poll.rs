//! Polls, up to the run's timeout, until a cloud or a provider has finished something.

use std::time::Duration;

use kreach_net::{Backoff, Failure};
use tokio::time::Instant;

use super::options::{Options, Progress};

/// Why a poll gave no result.
pub(super) enum PollError {
    /// Completes "waiting for …".
    NotYet(String),
    Failed(Failure),
}

impl From<Failure> for PollError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Polls until there is a result or a failure.
pub(super) async fn once_known<T>(
    options: &Options<'_>,
    look: impl AsyncFn() -> Result<T, PollError>,
) -> Result<T, Failure> {
    let mut poller = Poller::new(options);
    loop {
        match look().await {
            Ok(known) => return Ok(known),
            Err(PollError::Failed(failure)) => return Err(failure),
            Err(PollError::NotYet(what)) => poller.pause(&what).await?,
        }
    }
}

pub(super) struct Poller<'a> {
    options: &'a Options<'a>,
    since: Instant,
    backoff: Backoff,
    announced: String,
}

impl<'a> Poller<'a> {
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
