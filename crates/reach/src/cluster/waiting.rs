//! Makes a client's connection wait while the route is down. One waiter retries, and its success serves them all.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kreach_net::{Backoff, Dial, Failure, FailureKind, Stream, Target};
use tokio::time::{Instant, timeout_at};

use super::Cluster;
use crate::lock;

/// Separate, so that a destination that is down does not hold up the API server.
#[derive(Default)]
pub(super) struct Queues {
    api: Queue,
    others: Queue,
}

#[derive(Default)]
struct Queue {
    turn: tokio::sync::Mutex<()>,
    recoveries: AtomicU64,
    /// Set while the way is in doubt.
    failure: Mutex<Option<Failure>>,
}

impl Cluster {
    /// Dials, waiting until `deadline` for a route that is down. With `insist`, also for a target that is.
    pub(crate) async fn connect(&self, target: &Target, insist: bool, deadline: Instant) -> Result<Stream, Failure> {
        let server = self.known_server().filter(|server| server.target == *target);
        let queue = if server.is_some() { &self.queues.api } else { &self.queues.others };
        let note = |failure: Failure| match failure.kind {
            FailureKind::Denied | FailureKind::Invalid => Err(failure),
            FailureKind::Rejected if !insist => Err(failure),
            _ => {
                *lock(&queue.failure) = Some(failure);
                Ok(())
            }
        };
        let connecting = async {
            loop {
                let recoveries = queue.recoveries.load(Ordering::Relaxed);
                if server.is_none() || lock(&queue.failure).is_none() {
                    match self.dial(target).await {
                        Ok(stream) => return Ok(stream),
                        Err(failure) => note(failure)?,
                    }
                }
                let _turn = queue.turn.lock().await;
                let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
                while queue.recoveries.load(Ordering::Relaxed) == recoveries {
                    // A dial is not proof enough for the API server, since some hops cannot confirm one.
                    let probed = match &server {
                        Some(server) => self.probe(server).await.map(|()| None),
                        None => self.dial(target).await.map(Some),
                    };
                    match probed {
                        Ok(stream) => {
                            *lock(&queue.failure) = None;
                            queue.recoveries.fetch_add(1, Ordering::Relaxed);
                            if let Some(stream) = stream {
                                return Ok(stream);
                            }
                        }
                        Err(failure) => {
                            note(failure)?;
                            backoff.wait().await;
                        }
                    }
                }
            }
        };
        timeout_at(deadline, connecting).await.unwrap_or_else(|_| {
            let cause = self.route.delay().or_else(|| lock(&queue.failure).clone());
            Err(self.overdue(
                cause.unwrap_or_else(|| self.blame(Failure::unreachable(format!("{target} does not answer")))),
            ))
        })
    }

    /// Makes new connections to the API server wait until it has answered again.
    pub(crate) fn doubt(&self, failure: &Failure) {
        *lock(&self.queues.api.failure) = Some(failure.clone());
    }

    pub(crate) fn overdue(&self, cause: Failure) -> Failure {
        let message = format!("{} (waited {:?})", cause.message, self.route_timeout());
        Failure { kind: FailureKind::Unreachable, message, ..cause }
    }
}
