//! Tells of one allowlist in its status, in events and in metrics. Nothing is written while nothing changes.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kreach_net::{Failure, FailureKind};
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::{FORCE, Shared, is_forced};
use crate::allowlist::spec::{Admitted, Status};
use crate::allowlist::{Action, Allowlist, Line, Plan, Progress};
use crate::api_failure;
use crate::operator::{Metric, Metrics, ready_condition};

const APPLIED: &str = "Applied";
const ADMITS_EVERYONE: &str = "AdmitsEveryone";
/// The condition that keeps a restarted operator from using the force annotation a second time.
const FORCE_SPENT: &str = "ForceSpent";

const CHANGES: Metric = Metric::counter("kreach_allowlist_changes_total", "Entries added and removed.");
const FAILURES: Metric = Metric::counter("kreach_allowlist_failures_total", "Passes that ended in a failure.");
const READY: Metric = Metric::gauge("kreach_allowlist_ready", "1 while the target is as the allowlist says.");
const OPEN: Metric = Metric::gauge("kreach_allowlist_admits_everyone", "1 while the port admits everyone.");
const ENTRIES: Metric = Metric::gauge("kreach_allowlist_entries", "Entries that admit the port.");

/// Each allowlist's gauges, kept so that those of a deleted one can be dropped.
#[derive(Default)]
pub(super) struct Gauges(BTreeMap<(String, Metric), f64>);

impl Gauges {
    pub(super) fn keep_only(&mut self, stays: impl Fn(&str) -> bool, metrics: &Metrics) {
        self.0.retain(|(name, _), _| stays(name));
        [READY, OPEN, ENTRIES].iter().for_each(|metric| metrics.clear(metric));
        self.0.iter().for_each(|((name, metric), value)| metrics.set(metric, &[("name", name)], *value));
    }
}

pub(super) enum Note {
    Waiting(String),
    Wrote(Line),
}

impl From<Progress<'_>> for Note {
    fn from(progress: Progress<'_>) -> Self {
        match progress {
            Progress::Waiting(what) => Self::Waiting(what.to_owned()),
            Progress::Wrote(line) => Self::Wrote(line.clone()),
        }
    }
}

pub(super) struct Report<'a> {
    shared: &'a Shared<'a>,
    list: &'a Allowlist,
    /// As the API server has it.
    status: Status,
    force_spent: bool,
}

impl<'a> Report<'a> {
    pub(super) fn new(shared: &'a Shared<'a>, list: &'a Allowlist) -> Self {
        let status = list.status.clone().unwrap_or_default();
        let mut current = status.conditions.iter().filter(|said| said.observed_generation == list.metadata.generation);
        // An annotation that finds nothing to override must not lie in wait for the next objection.
        let force_spent =
            is_forced(list) && current.any(|said| [APPLIED, ADMITS_EVERYONE, FORCE_SPENT].contains(&&*said.reason));
        Self { shared, list, status, force_spent }
    }

    /// Whether the object is annotated to skip the guards, and no pass has run to its end since.
    pub(super) fn may_force(&self) -> bool {
        is_forced(self.list) && !self.force_spent
    }

    pub(super) async fn note(&mut self, note: Note) {
        let (reason, Line { source, why, .. }) = match note {
            Note::Waiting(what) => {
                return self.publish(self.status.clone(), "Waiting", &format!("waiting for {what}")).await;
            }
            Note::Wrote(line) if line.action == Action::Add => ("Added", line),
            Note::Wrote(line) if line.action == Action::Remove => ("Removed", line),
            Note::Wrote(_) => return,
        };
        let labels = [("name", &*self.list.name_any()), ("change", &reason.to_lowercase())];
        self.shared.context.metrics().add(&CHANGES, &labels, 1.0);
        self.event(EventType::Normal, reason, &format!("{source}: {why}")).await;
    }

    pub(super) async fn outcome(&mut self, outcome: &Result<Plan, Failure>) {
        let plan = match outcome {
            Ok(plan) => plan,
            Err(failure) => {
                self.shared.context.metrics().add(&FAILURES, &[("name", &self.list.name_any())], 1.0);
                let reason = if failure.kind == FailureKind::Invalid { "Invalid" } else { "Failed" };
                return self.publish(self.status.clone(), reason, &failure.one_line()).await;
            }
        };
        self.force_spent = is_forced(self.list);
        let listed = plan.lines.iter().filter(|line| line.handle.is_some()).map(|line| (&line.source, &line.why));
        let admitted = listed.chain(plan.side_doors.iter().map(|door| (&door.source, &door.why)));
        let status = Status {
            conditions: Vec::new(),
            target: format!("{}, port {}", plan.target, plan.port),
            admitted: admitted.map(|(source, why)| Admitted { source: source.to_string(), why: why.clone() }).collect(),
            warnings: plan.warnings.clone(),
        };
        let open = plan.admits_everyone_now();
        self.gauge(OPEN, f64::from(open));
        self.gauge(ENTRIES, status.admitted.len() as f64);
        let (reason, message) = match plan.refusals.first() {
            Some(refusal) if refusal.forcible => {
                let again = if self.force_spent { "remove the spent annotation and then " } else { "" };
                let force =
                    format!("{again}annotate with {FORCE}={}", self.list.metadata.generation.unwrap_or_default());
                ("RemovalsHeld", format!("{}; {}, or {force}", refusal.message, refusal.hint))
            }
            Some(refusal) => ("Refused", format!("{}; {}", refusal.message, refusal.hint)),
            None if open => (ADMITS_EVERYONE, "the port still admits everyone; see status.admitted".to_owned()),
            None => (APPLIED, "the target is as the allowlist says".to_owned()),
        };
        self.publish(status, reason, &message).await;
    }

    async fn publish(&mut self, mut status: Status, reason: &str, message: &str) {
        let (previous, ready) = (self.status.conditions.first(), reason == APPLIED);
        self.gauge(READY, f64::from(ready));
        status.conditions = vec![ready_condition(previous, self.list.metadata.generation, ready, reason, message)];
        if self.force_spent {
            let (previous, message) = (self.status.conditions.get(1), format!("{FORCE} has been used"));
            let spent = ready_condition(previous, self.list.metadata.generation, true, FORCE_SPENT, &message);
            status.conditions.push(Condition { type_: FORCE_SPENT.to_owned(), ..spent });
        }
        if status == self.status {
            return;
        }
        if !ready && reason != "Waiting" && previous.is_none_or(|previous| previous.message != message) {
            self.event(EventType::Warning, reason, message).await;
        }
        let (lists, patch) = (Api::<Allowlist>::all(self.shared.context.client()), json!({ "status": status }));
        match lists.patch_status(&self.list.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Ok(_) => self.status = status,
            Err(error) => tracing::warn!("{}", api_failure("write an APIAllowlist's status", &error).one_line()),
        }
    }

    fn gauge(&self, metric: Metric, value: f64) {
        let name = self.list.name_any();
        self.shared.context.metrics().set(&metric, &[("name", &name)], value);
        self.shared.gauges.borrow_mut().0.insert((name, metric), value);
    }

    async fn event(&self, kind: EventType, reason: &str, note: &str) {
        self.shared.context.event(&self.list.object_ref(&()), kind, reason, note).await;
    }
}
