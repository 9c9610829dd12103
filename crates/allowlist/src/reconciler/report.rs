//! Reports on one allowlist in its status, in events and in metrics. Nothing is written while nothing changes.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kreach_k8s::{DRY_RUN, PAUSED, PAUSED_ANNOTATION, api_failure};
use kreach_net::{Failure, FailureKind};
use kreach_operator::{Metric, Metrics, ready_condition};
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::SharedState;
use super::overrides::{ADMITS_EVERYONE, APPLIED, Overrides, PassOverrides};
use crate::spec::{Admitted, Status};
use crate::{Action, Allowlist, Line, Plan, Progress};

const WAITING: &str = "Waiting";
const TARGET_CHANGED: &str = "TargetChanged";
/// Keeps a condition's message short when there are many changes.
const MAX_CHANGES_NAMED: usize = 20;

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
        self.export(metrics);
    }

    fn forget_if_zero(&mut self, name: String, metric: Metric, metrics: &Metrics) {
        self.0.retain(|(other, kind), value| *other != name || *kind != metric || *value != 0.0);
        self.export(metrics);
    }

    fn export(&self, metrics: &Metrics) {
        [READY, OPEN, ENTRIES].iter().for_each(|metric| metrics.clear(metric));
        self.0.iter().for_each(|((name, metric), value)| metrics.set(metric, &[("name", name)], *value));
    }
}

pub(super) enum PassEvent {
    Waiting(String),
    Wrote(Line),
    /// What the port admits in the middle of a wait, if it could be read.
    Seen(Option<Box<Plan>>),
}

/// How a pass ended. An optional plan only says what the port admits, if it could be read.
pub(super) enum Outcome {
    /// All was done but this plan's changes, which are refused.
    Left(Plan),
    WouldChange(Plan),
    Paused(Option<Plan>),
    Failed(Failure, Option<Plan>),
}

impl From<Progress<'_>> for PassEvent {
    fn from(progress: Progress<'_>) -> Self {
        match progress {
            Progress::Waiting(what) => Self::Waiting(what.to_owned()),
            Progress::Wrote(line) => Self::Wrote(line.clone()),
        }
    }
}

pub(super) struct Report<'a> {
    shared: &'a SharedState<'a>,
    list: &'a Allowlist,
    /// As the API server has it.
    status: Status,
    /// What is to be published beside the conditions.
    seen: Status,
    is_open: bool,
    /// What the pass is waiting for.
    awaited: String,
    overrides: Overrides<'a>,
}

impl<'a> Report<'a> {
    pub(super) fn new(shared: &'a SharedState<'a>, list: &'a Allowlist) -> Self {
        let status = list.status.clone().unwrap_or_default();
        let overrides = Overrides::new(list);
        Self { shared, list, seen: status.clone(), status, is_open: false, awaited: String::new(), overrides }
    }

    /// What the next pass may let through. The force annotation is spent before it is used, so that no kill can leave
    /// it in force.
    pub(super) async fn grant(&mut self, will_write: bool) -> PassOverrides {
        let grant = self.overrides.grant();
        if will_write && self.overrides.spend_force() && !self.publish(WAITING, "making the forced change").await {
            return self.overrides.grant();
        }
        grant
    }

    pub(super) async fn note(&mut self, note: PassEvent) {
        match note {
            PassEvent::Wrote(line) => return self.wrote(&line).await,
            PassEvent::Waiting(what) => self.awaited = what,
            PassEvent::Seen(plan) => self.see(plan.as_deref()),
        }
        self.publish(WAITING, &format!("waiting for {}", self.awaited)).await;
    }

    async fn wrote(&self, line: &Line) {
        let reason = match line.action {
            Action::Add => "Added",
            Action::Remove => "Removed",
            _ => return,
        };
        let labels = [("name", &*self.list.name_any()), ("change", &reason.to_lowercase())];
        self.shared.context.metrics().add(&CHANGES, &labels, 1.0);
        let but =
            if line.action == Action::Remove && line.has_side_door() { "; a side door still admits it" } else { "" };
        self.event(EventType::Normal, reason, &format!("{}: {}{but}", line.source, line.why)).await;
    }

    pub(super) async fn outcome(&mut self, outcome: Outcome) {
        let (reason, message) = match outcome {
            Outcome::Left(plan) => {
                self.see(Some(&plan));
                if plan.refusals.is_empty() {
                    self.overrides.spend_confirmation();
                }
                match self.objection(&plan) {
                    Some(objection) if plan.digest.is_some() => ("RemovalsHeld", objection),
                    Some(objection) => ("Refused", objection),
                    None if self.is_open => (ADMITS_EVERYONE, "the port still admits everyone".to_owned()),
                    None => (APPLIED, "the target is as the allowlist says".to_owned()),
                }
            }
            Outcome::WouldChange(plan) => {
                self.see(Some(&plan));
                let but = self.objection(&plan).map(|objection| format!("; but {objection}")).unwrap_or_default();
                (DRY_RUN, format!("would {}{but}", changes(&plan)))
            }
            Outcome::Paused(seen) => {
                self.see(seen.as_ref());
                (PAUSED, format!("nothing is changed until the annotation {PAUSED_ANNOTATION} is removed"))
            }
            Outcome::Failed(failure, seen) => {
                self.see(seen.as_ref());
                self.shared.context.metrics().add(&FAILURES, &[("name", &self.list.name_any())], 1.0);
                (if failure.kind == FailureKind::Invalid { "Invalid" } else { "Failed" }, failure.one_line())
            }
        };
        self.publish(reason, &message).await;
    }

    /// Every refusal, since confirming the change overrides them all.
    fn objection(&self, plan: &Plan) -> Option<String> {
        let hint = plan.refusals.first().map(|_| plan.ways_through())?;
        let messages: Vec<_> = plan.refusals.iter().take(MAX_CHANGES_NAMED).map(|refusal| &*refusal.message).collect();
        let or_confirm = plan.digest.as_ref().map(|digest| format!(", or {}", self.overrides.advice(digest)));
        Some(format!("{}; {hint}{}", messages.join(", and "), or_confirm.unwrap_or_default()))
    }

    /// Records what the port admits. A port that could not be read is never reported as closed, and stays reported as
    /// open if it was.
    fn see(&mut self, plan: Option<&Plan>) {
        let Some(plan) = plan.filter(|plan| plan.observed.unclear_port.is_none()) else {
            let metrics = self.shared.context.metrics();
            return self.shared.gauges.borrow_mut().forget_if_zero(self.list.name_any(), OPEN, metrics);
        };
        let listed = plan.lines.iter().filter(|line| line.handle.is_some()).map(|line| (&line.source, &line.why));
        let admitted = listed.chain(plan.side_doors.iter().map(|door| (&door.source, &door.why)));
        self.seen = Status {
            conditions: Vec::new(),
            target: format!("{}, port {}", plan.target, plan.port),
            admitted: admitted.map(|(source, why)| Admitted { source: source.to_string(), why: why.clone() }).collect(),
            warnings: plan.warnings.clone(),
        };
        self.is_open = plan.admits_everyone_now();
        self.gauge(OPEN, f64::from(self.is_open));
        self.gauge(ENTRIES, self.seen.admitted.len() as f64);
    }

    /// Says whether the API server has the status now.
    async fn publish(&mut self, reason: &str, message: &str) -> bool {
        let message = match reason {
            ADMITS_EVERYONE => format!("{message}; see status.admitted"),
            _ if self.is_open => format!("{message}. The port admits everyone; see status.admitted"),
            _ => message.to_owned(),
        };
        let previous = self.status.conditions.first();
        let ready = reason == APPLIED;
        self.gauge(READY, f64::from(ready));
        let mut conditions = vec![ready_condition(previous, self.list.metadata.generation, ready, reason, &message)];
        conditions.extend(self.overrides.conditions(&self.status.conditions));
        conditions.extend(self.target_change().await);
        let status = Status { conditions, ..self.seen.clone() };
        if status == self.status {
            return true;
        }
        let is_expected = [APPLIED, WAITING, PAUSED, DRY_RUN].contains(&reason) && !self.is_open;
        if previous.is_none_or(|previous| previous.message != message) {
            match reason {
                _ if !is_expected => self.event(EventType::Warning, reason, &message).await,
                PAUSED | DRY_RUN => self.event(EventType::Normal, reason, &message).await,
                _ => {}
            }
        }
        // The UID keeps this status off a new object of the same name.
        let patch = json!({ "metadata": { "uid": self.list.uid() }, "status": status });
        let lists = Api::<Allowlist>::all(self.shared.context.client());
        let written = lists.patch_status(&self.list.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await;
        match &written {
            Ok(_) => self.status = status,
            Err(error) => tracing::warn!("{}", api_failure("write an APIAllowlist's status", error).one_line()),
        }
        written.is_ok()
    }

    /// Nothing removes the entries on a former target, so a condition names it until the spec is edited again.
    async fn target_change(&self) -> Option<Condition> {
        let generation = self.list.metadata.generation;
        let former = &self.status.target;
        if former.is_empty() || *former == self.seen.target {
            let is_standing = |it: &&Condition| it.type_ == TARGET_CHANGED && it.observed_generation == generation;
            return self.status.conditions.iter().find(is_standing).cloned();
        }
        let message = format!(
            "the target was {former}, and the entries made there stay; `kreach allowlist remove` with the former spec \
             removes them"
        );
        self.event(EventType::Warning, TARGET_CHANGED, &message).await;
        let condition = ready_condition(None, generation, true, TARGET_CHANGED, &message);
        Some(Condition { type_: TARGET_CHANGED.to_owned(), ..condition })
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

/// Such as `add 198.51.100.0/24, remove 0.0.0.0/0`.
fn changes(plan: &Plan) -> String {
    let named = plan.changes().take(MAX_CHANGES_NAMED).map(|line| format!("{} {}", line.action.name(), line.source));
    let rest = plan.changes().count().saturating_sub(MAX_CHANGES_NAMED);
    named.chain((rest > 0).then(|| format!("and make {rest} more changes"))).collect::<Vec<_>>().join(", ")
}
