//! The operator's identity reconciler. Every pass plans all mappings at once, so a burst of changes is one write.
//!
//! Mappings carry no finalizer of ours: the record of owned entries says what to clean up, however long ago a mapping
//! was deleted. Watching, reconciling and reporting run side by side, so writing statuses never delays a repair.

mod object;
mod report;
mod watch;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kreach_net::{Backoff, Failure, FailureKind};
use object::Object;
use report::Verdict;
use tokio::sync::Notify;
use watch::Schedule;

use super::aws_auth::{self, history};
use super::planner::Write;
use super::{Applied, Backend, EksCluster, Mapping, Request, Site, mapping};
use crate::operator::{Context, Metric, Needs, Reconciler, Rule};

const PASSES: Metric = Metric::counter("kreach_identity_passes_total", "Passes over all mappings, by result.");
const WRITES: Metric = Metric::counter("kreach_identity_writes_total", "Change sets written.");
const PART: &str = "identity";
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
            definitions: vec![mapping::definition()],
            cluster_rules: vec![
                Rule::new(GROUP, &["iamidentitymappings"], &["list", "watch", "patch"]),
                Rule::new(GROUP, &["iamidentitymappings/status"], &["patch"]),
            ],
            system_rules: vec![
                Rule::new("", &["configmaps"], &["get", "list", "watch", "update"]).named(aws_auth::NAME),
                Rule::new("", &["configmaps"], &["create"]),
                Rule::new("apps", &["controllerrevisions"], &["list", "create", "delete"]),
            ],
        }
    }

    async fn run(&self, context: &Context) {
        let site = Site { client: context.client(), eks: self.eks.clone() };
        let term = Term {
            settings: self,
            context,
            site,
            state: RefCell::default(),
            schedule: Schedule::default(),
            judged: Notify::new(),
        };
        context.not_ready(PART, "starting");
        tokio::join!(term.watch_mappings(), term.watch_aws_auth(), term.reconcile(), term.report());
    }
}

/// One term as the leader.
struct Term<'a> {
    settings: &'a IdentityReconciler,
    context: &'a Context,
    site: Site,
    state: RefCell<State>,
    schedule: Schedule,
    /// Signals that there are new verdicts to report.
    judged: Notify,
}

#[derive(Default)]
struct State {
    /// `None` until the first list is complete: acting on part of it would remove the rest.
    objects: Option<BTreeMap<String, Object>>,
    /// Forced mappings that were deleted since the last pass.
    departed: Vec<Mapping>,
    verdicts: BTreeMap<String, Verdict>,
    /// What aws-auth holds if nobody else has written it.
    expected: Option<ConfigMap>,
    /// Warnings about aws-auth that were already reported.
    announced: BTreeSet<(&'static str, String)>,
}

impl Term<'_> {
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
                // Only a person can mend this, and another replica would do no better.
                Err(failure) if failure.kind == FailureKind::Rejected => {
                    self.context.ready(PART);
                    self.judge_blocked(&objects, &failure).await;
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

    async fn pass(&self, objects: &BTreeMap<String, Object>) -> Result<Applied, Failure> {
        let departures = self.state.borrow().departed.len();
        let request = self.request(objects);
        // Until this pass has planned, every change to aws-auth is news.
        let known = self.state.borrow_mut().expected.take();
        let observed = self.site.observe(request.backend).await?;
        let mut plan = self.site.plan_from(&observed, &request).await?;

        let expected = match &plan.write {
            Some(Write::ConfigMap { next, .. }) => history::content(next),
            _ => history::content(&observed.config_map),
        };
        let is_news = known.as_ref() != Some(&expected);
        self.state.borrow_mut().expected = Some(expected);
        let Applied::Done { failures } = self.site.apply(&plan).await? else { return Ok(Applied::Raced) };
        self.state.borrow_mut().departed.drain(..departures);
        self.context.metrics().add(&WRITES, &[], f64::from(u8::from(!plan.writes_nothing())));

        plan.changes.retain(|change| failures.iter().all(|failure| failure.key != Some(change.key())));
        plan.refusals.extend(failures.iter().cloned());
        self.judge(objects, &observed, &plan).await;
        // What others write is saved too, so that a rollback after their slip loses none of it.
        if is_news && plan.writes_nothing() && plan.backend == Backend::AwsAuth {
            history::save_and_trim(&self.site.client, &observed.config_map).await?;
        }
        Ok(Applied::Done { failures })
    }

    fn request(&self, objects: &BTreeMap<String, Object>) -> Request {
        let mut request = Request { backend: self.settings.backend, ..Request::new(&self.settings.owner, Vec::new()) };
        request.departed.clone_from(&self.state.borrow().departed);
        for object in objects.values() {
            let list = if object.is_deleted { &mut request.departed } else { &mut request.mappings };
            list.push(Mapping { was_applied: self.state.borrow().was_applied(object), ..object.mapping.clone() });
            // A slip in an ARN must not cost the principal that it named before its access.
            if !object.is_deleted && object.mapping.spec.principal().is_err() {
                request.kept.extend(object.status.canonical_arn.as_deref().map(super::principal::Key::of));
            }
        }
        request
    }
}
