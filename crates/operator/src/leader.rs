//! Leader election by Lease. No two clocks are compared: a Lease has expired once this process has seen it stay
//! unchanged for its whole duration, and a leader stops well before that.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kreach_k8s::{api_failure, lost_race};
use kreach_net::{Failure, FailureKind};
use kube::Api;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Context, ELECTION, Election, SYSTEM};

pub(super) const LEASE: &str = "kreach-operator";
const RESIGN_DEADLINE: Duration = Duration::from_secs(3);

pub(super) struct Candidate {
    leases: Api<Lease>,
    context: Context,
    duration: Duration,
}

/// The Lease's resourceVersion, and when this process first saw it.
type LastSeen = Option<(Option<String>, Instant)>;

impl Candidate {
    pub(super) fn new(context: &Context, election: Election) -> Self {
        context.not_ready(ELECTION, "starting");
        let leases = Api::namespaced(context.client(), SYSTEM);
        Self { leases, context: context.clone(), duration: election.lease_duration }
    }

    /// Waits until this replica leads, and gives the end of its term.
    pub(super) async fn win(&self) -> Instant {
        let mut sighting = None;
        loop {
            let term = self.new_term();
            let claim = timeout_at(term, self.claim(&mut sighting)).await;
            match claim.unwrap_or_else(|_| Err(Failure::unreachable("the API server does not answer"))) {
                Ok(won) => {
                    self.context.ready(ELECTION);
                    if won {
                        return term;
                    }
                }
                Err(failure) => {
                    tracing::warn!("{}", failure.one_line());
                    self.context.not_ready(ELECTION, failure.one_line());
                }
            }
            self.pause().await;
        }
    }

    /// Renews the Lease, and returns when a term ends without renewal or another replica has taken it.
    pub(super) async fn hold(&self, mut term: Instant) {
        loop {
            let renew = async {
                self.pause().await;
                (self.new_term(), self.claim(&mut None).await)
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(term) => return,
                outcome = renew => match outcome {
                    (next, Ok(true)) => {
                        self.context.ready(ELECTION);
                        term = next;
                    }
                    (_, Ok(false)) => return,
                    (_, Err(failure)) => {
                        tracing::warn!("{}", failure.one_line());
                        self.context.not_ready(ELECTION, failure.one_line());
                    }
                },
            }
        }
    }

    /// Frees the Lease if this replica holds it, so that the next need not wait for it to expire.
    pub(super) async fn resign(&self) {
        let release = async {
            let mut lease = self.leases.get(LEASE).await.ok()?;
            lease.spec.as_mut().filter(|spec| self.holds(spec))?.holder_identity = None;
            self.leases.replace(LEASE, &Default::default(), &lease).await.ok()
        };
        if let Ok(Some(_)) = timeout(RESIGN_DEADLINE, release).await {
            tracing::info!("released the Lease");
        }
    }

    async fn claim(&self, sighting: &mut LastSeen) -> Result<bool, Failure> {
        let found = self.leases.get_opt(LEASE).await.map_err(|error| unreadable(&error))?;
        let mut lease = found.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        sighting.take_if(|(seen, _)| *seen != version);
        let unchanged_for = sighting.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed();

        let now = Some(MicroTime(jiff::Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if !self.holds(spec) {
            let is_held = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
            let promised = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
            if is_held && unchanged_for < promised {
                return Ok(false);
            }
            spec.holder_identity = Some(self.context.replica().to_owned());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = self.duration.as_secs().try_into().ok();
        lease.metadata.name = Some(LEASE.to_owned());

        let written = match version {
            Some(_) => self.leases.replace(LEASE, &Default::default(), &lease).await,
            None => self.leases.create(&Default::default(), &lease).await,
        };
        match written {
            Ok(_) => Ok(true),
            Err(error) if lost_race(&error) => Ok(false),
            Err(error) => Err(api_failure("write the Lease", &error)),
        }
    }

    fn holds(&self, lease: &LeaseSpec) -> bool {
        lease.holder_identity.as_deref() == Some(self.context.replica())
    }

    fn new_term(&self) -> Instant {
        Instant::now() + self.duration * 2 / 3
    }

    async fn pause(&self) {
        sleep(self.duration / 8).await;
    }
}

fn unreadable(error: &kube::Error) -> Failure {
    match api_failure("read the Lease", error) {
        failure if failure.kind == FailureKind::Denied => failure.with_hint(
            "the Lease and aws-auth are in kube-system; to run elsewhere, use `kreach operator manifests --any-namespace`",
        ),
        failure => failure,
    }
}
