//! The operator's identity reconciler. Every pass plans all mappings at once, so a burst of changes is one write.
//!
//! Mappings carry no finalizer of ours: the record of owned entries says what to clean up, however long ago a mapping
//! was deleted. Watching, reconciling and reporting run side by side, so writing statuses never delays a repair.

mod annotations;
mod announce;
mod object;
mod pass;
mod report;
mod verdict;
mod watch;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use annotations::RecentAnnotations;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kreach_net::{Backoff, Failure, FailureKind};
use kreach_operator::{Context, Metric, Needs, Reconciler, Rule};
use object::MappingObject;
use tokio::sync::Notify;
use tokio::time::Instant;
use verdict::Verdict;
use watch::Schedule;

use super::{Applied, Backend, ClusterHandle, EksCluster, Mapping, schema};

const PASSES: Metric = Metric::counter("kreach_identity_passes_total", "Passes over all mappings, by result.");
const PART: &str = "identity";
const DEFINITION: &str = "iamidentitymappings.iamauthenticator.k8s.aws";
/// Access entries cannot be watched, and a write that EKS refused is tried again.
const RESYNC: Duration = Duration::from_secs(60);
const PASS_DEADLINE: Duration = Duration::from_secs(300);

pub struct IdentityReconciler {
    pub owner: String,
    /// `None` manages aws-auth, with no AWS access at all.
    pub eks: Option<EksCluster>,
    pub backend: Option<Backend>,
    /// Usernames whose entries are not reported as orphans.
    pub ignored_usernames: Vec<String>,
}

#[async_trait(?Send)]
impl Reconciler for IdentityReconciler {
    fn needs(&self) -> Needs {
        const GROUP: &str = "iamauthenticator.k8s.aws";
        Needs {
            definitions: vec![schema::definition()],
            cluster_rules: vec![
                Rule::new(GROUP, &["iamidentitymappings"], &["list", "watch", "patch"]),
                Rule::new(GROUP, &["iamidentitymappings/status"], &["patch"]),
                Rule::new("apiextensions.k8s.io", &["customresourcedefinitions"], &["get"]).named(DEFINITION),
                Rule::new("rbac.authorization.k8s.io", &["clusterroles", "clusterrolebindings"], &["list"]),
            ],
            system_rules: vec![
                Rule::new("", &["configmaps"], &["get", "list", "watch", "update"]).named(kreach_aws_auth::NAME),
                Rule::new("", &["configmaps"], &["create"]),
                Rule::new("apps", &["controllerrevisions"], &["list", "create", "delete"]),
            ],
        }
    }

    async fn run(&self, context: &Context) {
        let cluster = ClusterHandle { client: context.client(), eks: self.eks.clone() };
        let term = LeaderTerm {
            settings: self,
            context,
            cluster,
            state: RefCell::default(),
            schedule: Schedule::default(),
            judged: Notify::new(),
        };
        context.not_ready(PART, "starting");
        tokio::join!(term.watch_mappings(), term.watch_aws_auth(), term.reconcile(), term.report());
    }
}

/// One term as the leader.
struct LeaderTerm<'a> {
    settings: &'a IdentityReconciler,
    context: &'a Context,
    cluster: ClusterHandle,
    state: RefCell<State>,
    schedule: Schedule,
    /// Signals that there are new verdicts to report.
    judged: Notify,
}

type MappingObjects = BTreeMap<String, MappingObject>;

#[derive(Default)]
struct State {
    /// `None` until a list is complete, and while the watch is broken: acting on part of them would remove the rest.
    objects: Option<MappingObjects>,
    /// Mappings that were deleted since the last pass.
    departed: Vec<Mapping>,
    /// By the mapping's name.
    fresh: BTreeMap<String, RecentAnnotations>,
    verdicts: BTreeMap<String, Verdict>,
    /// What aws-auth holds if nobody else has written it.
    expected: Option<ConfigMap>,
    /// Events on aws-auth that were already recorded.
    announced: BTreeSet<(&'static str, String)>,
    /// When each entry of the last minute was removed.
    removals: Vec<Instant>,
    holds_mass_removal: bool,
    /// The CRD was recreated, so missing mappings may have been deleted with it and not on purpose.
    distrusts_absence: bool,
    definition_uid: Option<String>,
}

impl LeaderTerm<'_> {
    async fn reconcile(&self) {
        let fresh_backoff = || Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
        let mut backoff = fresh_backoff();
        loop {
            self.schedule.due().await;
            let Some(objects) = self.state.borrow().objects.clone() else { continue };
            let pass = tokio::time::timeout(PASS_DEADLINE, self.pass(&objects)).await;
            let (result, next) = match pass.unwrap_or_else(|_| Err(Failure::unreachable("a pass took too long"))) {
                Ok(Applied::Done { .. }) => {
                    self.context.ready(PART);
                    backoff = fresh_backoff();
                    ("done", RESYNC)
                }
                Ok(Applied::Raced) => ("raced", fresh_backoff().next_delay()),
                // Stay ready: this needs a manual fix, and another replica would fail in the same way.
                Err(failure) if failure.kind == FailureKind::Rejected => {
                    self.context.ready(PART);
                    ("blocked", backoff.next_delay())
                }
                Err(failure) => {
                    tracing::warn!("{}", failure.one_line());
                    self.context.not_ready(PART, failure.one_line());
                    ("failed", backoff.next_delay())
                }
            };
            self.context.metrics().add(&PASSES, &[("result", result)], 1.0);
            self.schedule.no_later_than(next);
        }
    }
}
