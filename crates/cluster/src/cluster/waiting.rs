//! Makes a client's connection wait while the route is down. One waiter retries, and its success serves them all.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use kreach_net::{Backoff, Dial, Failure, FailureKind, Stream, Target};
use kreach_os::{awake, lock};
use kreach_route::health::limits::PROBE_AFTER;
use kreach_route::health::{Health, Limits, State};
use tokio::time::Instant;

use super::{Cluster, Credential, Proof};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

/// One for each target, so that a destination that is down holds up neither the API server nor another destination.
#[derive(Default)]
pub(super) struct Queues {
    pub api: Arc<Queue>,
    destinations: Mutex<HashMap<Target, Weak<Queue>>>,
    /// When the last probe that succeeded began.
    probed: tokio::sync::Mutex<Option<Instant>>,
    /// Why the last probe failed, if it did.
    probe_failure: Mutex<Option<Failure>>,
}

#[derive(Default)]
pub(super) struct Queue {
    turn: tokio::sync::Mutex<()>,
    recoveries: AtomicU64,
    /// Set while the route to this target is suspect.
    pub failure: Mutex<Option<Failure>>,
}

impl Queues {
    fn for_destination(&self, target: &Target) -> Arc<Queue> {
        let mut queues = lock(&self.destinations);
        queues.retain(|_, queue| queue.strong_count() > 0);
        queues.get(target).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.insert(target.clone(), Arc::downgrade(&queue));
            queue
        })
    }
}

impl Cluster {
    /// Dials, waiting until `deadline` for a route that is down. With `insist`, also for a target that is.
    pub async fn connect(&self, target: &Target, insist: bool, deadline: Instant) -> Result<Stream, Failure> {
        // The client may be the exec plugin that the hops' questions are waiting for.
        self.context.allow_questions();
        let server = self.known_server().filter(|server| server.target == *target);
        // A client may change the name's case, and a hop may need it as the source wrote it.
        let target = server.as_ref().map_or(target, |server| &server.target);
        let queue = if server.is_some() { self.queues.api.clone() } else { self.queues.for_destination(target) };
        // With no hop, there is no route that could come back.
        let is_direct_destination = server.is_none() && self.route.hops().is_empty();
        let note = |failure: Failure| match failure.kind {
            _ if State::after(&failure) == State::Down => Err(failure),
            FailureKind::Rejected if !insist => Err(failure),
            _ if is_direct_destination && !insist => Err(Failure { kind: FailureKind::Rejected, ..failure }),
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
                let mut backoff = RETRIES;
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
        Health::new(Limits::dial(deadline)).before(State::Down, connecting).await.unwrap_or_else(|| {
            let cause = self.route.delay().or_else(|| lock(&queue.failure).clone());
            Err(self.overdue(
                cause.unwrap_or_else(|| self.blame(Failure::unreachable(format!("{target} does not answer")))),
            ))
        })
    }

    /// Returns once the API server has answered a connection made after `since`. Callers share their probes.
    pub async fn answers_since(&self, since: Instant) {
        let mut probed = self.queues.probed.lock().await;
        let mut backoff = RETRIES;
        while let Some(server) = self.known_server().filter(|_| probed.is_none_or(|at| at < since)) {
            let began = Instant::now();
            let outcome = self.probe(&server).await;
            *lock(&self.queues.probe_failure) = outcome.clone().err();
            match outcome {
                Ok(()) => *probed = Some(began),
                Err(_) => backoff.wait().await,
            }
        }
    }

    /// Whether the API server answers one prompt attempt.
    pub async fn is_reachable(&self) -> bool {
        let Some(server) = self.known_server().filter(|_| self.route.delay().is_none()) else { return false };
        awake::timeout(PROBE_AFTER, self.probe(&server)).await.is_some_and(|probed| probed.is_ok())
    }

    /// A hop's reason for refusing the last probe, such as being full, which would otherwise look like silence.
    pub fn probe_refusal(&self) -> Option<Failure> {
        lock(&self.queues.probe_failure).clone().filter(|failure| failure.kind == FailureKind::Rejected)
    }

    /// A credential that the API server has accepted, waiting until `deadline` for one. A refused login travels inside
    /// TLS, where kreach cannot see it, so a lazy cluster's is tried before any client depends on it.
    pub async fn proven_credential(&self, deadline: Instant) -> Result<Option<Credential>, Failure> {
        let mut last = Failure::unreachable(format!("there is no login for `{}` yet", self.name()));
        let mut backoff = RETRIES;
        let trying = async {
            loop {
                let proof =
                    if self.login_proven.load(Ordering::Relaxed) { Proof::default() } else { self.prove().await };
                let outcome = match proof.failure {
                    Some(failure) => Err(failure),
                    None => self.credential().await,
                };
                match outcome {
                    // A refused login is tried again, since the same Terraform apply may be about to grant access.
                    Err(failure) if proof.reached || State::after(&failure) != State::Down => {
                        last = failure;
                    }
                    outcome => return outcome,
                }
                backoff.wait().await;
            }
        };
        let outcome = Health::new(Limits::dial(deadline)).before(State::Down, trying).await;
        outcome.unwrap_or_else(|| Err(self.overdue(last)))
    }

    /// Tries again until `deadline` while the failure is one that may pass. A login that is under way is not cut short.
    pub async fn awaited_credential(&self, deadline: Instant) -> Result<Option<Credential>, Failure> {
        let mut backoff = RETRIES;
        loop {
            match self.credential().await {
                Err(failure) if failure.kind == FailureKind::Unreachable => {
                    if awake::timeout_at(deadline, backoff.wait()).await.is_none() {
                        return Err(self.overdue(failure));
                    }
                }
                outcome => return outcome,
            }
        }
    }

    /// Makes new connections to the API server wait until it has answered again.
    pub fn doubt(&self, failure: &Failure) {
        *lock(&self.queues.api.failure) = Some(failure.clone());
    }

    pub fn overdue(&self, cause: Failure) -> Failure {
        let message = format!("{} (waited {:?})", cause.message, self.route_timeout());
        Failure { kind: FailureKind::Unreachable, message, ..cause }
    }
}
