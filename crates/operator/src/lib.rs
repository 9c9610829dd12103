//! The operator's runtime: it elects a leader, serves health and metrics, and runs every [`Reconciler`] while it leads.
//!
//! To add a reconciler, implement the trait in a module of its own and list it in the `operator` command. Its CRDs and
//! RBAC rules then appear in [`manifests`].

mod condition_schema;
mod context;
mod leader;
mod manifests;
mod metrics;
mod probes;

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
pub use condition_schema::conditions_schema;
pub use context::{Context, ready_condition};
use futures_util::future::join_all;
pub use kreach_k8s::{CONFIRM_ANNOTATION, DRY_RUN, PAUSED, PAUSED_ANNOTATION, confirmation, digest, is_paused};
use kreach_net::Failure;
use kube::Client;
use leader::Candidate;
pub use manifests::{Installation, Needs, Rule, manifests, movable_manifests};
pub use metrics::{Metric, Metrics};

/// Where aws-auth is, and where coveo's operator runs.
const SYSTEM: &str = "kube-system";
/// The part of readiness that a replica has whether or not it leads.
const ELECTION: &str = "leader election";
const LEADER: Metric = Metric::gauge("kreach_operator_leader", "1 while this replica runs the reconcilers.");

#[async_trait(?Send)]
pub trait Reconciler {
    /// What must be installed for it to work.
    fn needs(&self) -> Needs;

    /// Watches and reconciles for as long as this replica leads, reporting and retrying its own failures.
    ///
    /// The future is dropped, at any await, when leadership is lost, and `run` is called again when it is won back.
    async fn run(&self, context: &Context);
}

pub struct Settings {
    /// Where /healthz, /readyz and /metrics are served.
    pub listen: SocketAddr,
    /// Answers like /healthz.
    pub liveness_path: String,
    /// `None` runs the reconcilers without an election.
    pub election: Option<Election>,
}

pub struct Election {
    /// How long the others wait for a silent leader.
    pub lease_duration: Duration,
}

/// Runs until `stop` completes, and then hands the Lease on.
pub async fn run(
    client: Client,
    settings: Settings,
    reconcilers: &[Box<dyn Reconciler>],
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    serve(Context::new(client, false), settings, reconcilers, stop).await
}

/// Like [`run`], but the reconcilers only report what they would change.
pub async fn dry_run(
    client: Client,
    settings: Settings,
    reconcilers: &[Box<dyn Reconciler>],
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    tracing::info!("this is a dry run: only statuses and events are written");
    serve(Context::new(client, true), settings, reconcilers, stop).await
}

async fn serve(
    context: Context,
    settings: Settings,
    reconcilers: &[Box<dyn Reconciler>],
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let listener = probes::listen(settings.listen).await?;
    let candidate = settings.election.map(|election| Candidate::new(&context, election));
    tokio::select! {
        () = probes::serve(listener, &context, &settings.liveness_path) => {}
        () = lead_when_elected(candidate.as_ref(), &context, reconcilers) => {}
        () = stop => {}
    }
    if let Some(candidate) = &candidate {
        candidate.resign().await;
    }
    Ok(())
}

async fn lead_when_elected(candidate: Option<&Candidate>, context: &Context, reconcilers: &[Box<dyn Reconciler>]) {
    let reconcile = async || {
        context.metrics().set(&LEADER, &[], 1.0);
        join_all(reconcilers.iter().map(|reconciler| reconciler.run(context))).await;
    };
    let Some(candidate) = candidate else { return reconcile().await };
    loop {
        context.metrics().set(&LEADER, &[], 0.0);
        let term = candidate.win().await;
        tracing::info!("became the leader");
        tokio::select! {
            // A process that wakes from a pause must notice that its term is over before it acts.
            biased;
            () = candidate.hold(term) => tracing::warn!("lost the Lease; standing by"),
            () = reconcile() => return,
        }
        context.stand_by();
    }
}
