//! What a pass means for each mapping, and what later passes learn from that before the status is written.

use std::collections::{BTreeMap, BTreeSet};

use kreach_aws_auth::principal::Key;
use kreach_k8s::{CONFIRM_ANNOTATION, DRY_RUN, PAUSED, PAUSED_ANNOTATION};
use kreach_net::{Failure, FailureKind};
use kreach_operator::Metric;

use super::annotations::{OverrideAnnotation, OverrideAnnotations};
use super::object::{MappingObject, Revision};
use super::{LeaderTerm, MappingObjects, State};
use crate::evidence::Evidence;
use crate::mapping::TAKE_OVER_ANNOTATION;
use crate::{Backend, Change, Observed, Plan, Reason, Refusal};

pub(super) const SYNCED: &str = "Synced";
pub(super) const BLOCKED: &str = "Blocked";
pub(super) const REMOVAL_HELD: &str = "RemovalHeld";
const GUARDED: &str = "Guarded";
const OVERRIDDEN: &str = "Overridden";
const MAPPINGS: Metric = Metric::gauge("kreach_identity_mappings", "Mappings, by the reason of their Ready condition.");

/// Why a pass plans but does not write.
#[derive(Debug, Clone, Copy)]
pub(super) enum SkipReason {
    DryRun,
    /// aws-auth itself is paused.
    Paused,
}

impl SkipReason {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::DryRun => DRY_RUN,
            Self::Paused => PAUSED,
        }
    }

    pub(super) fn cause(self) -> &'static str {
        match self {
            Self::DryRun => "this is a dry run",
            Self::Paused => "aws-auth is paused",
        }
    }
}

/// A pass that came to a plan. Changes that failed are among its refusals.
pub(super) struct PassOutcome<'a> {
    pub objects: &'a MappingObjects,
    pub observed: &'a Observed,
    pub plan: &'a Plan,
    pub skip_reason: Option<SkipReason>,
}

#[derive(Debug, Clone)]
pub(super) struct Verdict {
    pub revision: Revision,
    pub was_deleted: bool,
    /// This revision is written, or was at an earlier pass.
    pub was_applied: bool,
    /// The principal whose entry stands for the mapping, if any ever did.
    pub applied_arn: Option<String>,
    /// The principals that it was written for since it was last in effect, whose entries may all still be there.
    pub written: BTreeSet<Key>,
    pub spent: OverrideAnnotations,
    pub reason: String,
    pub message: String,
}

/// A plan, indexed by principal.
struct IndexedPlan<'a> {
    outcome: &'a PassOutcome<'a>,
    refusals: BTreeMap<&'a Key, &'a Refusal>,
    changes: BTreeMap<Key, &'a Change>,
}

impl IndexedPlan<'_> {
    /// The reason and message of the mapping's Ready condition.
    fn ready(&self, object: &MappingObject, former: &BTreeSet<Key>) -> (String, String) {
        let PassOutcome { observed, plan, skip_reason, .. } = self.outcome;
        let principal = match object.mapping.spec.principal() {
            _ if object.mapping.paused => return (PAUSED.into(), format!("remove {PAUSED_ANNOTATION} to resume")),
            Ok(principal) => principal,
            Err(why) => return ("Invalid".into(), why),
        };
        let key = principal.key();
        let change = self.changes.get(&key);
        let is_dead = plan.backend == Backend::AccessEntries && change.is_none() && observed.entry(&key).is_none();
        if let Some(refusal) = self.refusals.get(&key) {
            (format!("{:?}", refusal.reason), advice(refusal))
        } else if let Some((skip_reason, change)) = skip_reason.zip(change) {
            (skip_reason.reason().into(), format!("{}; it would {}", skip_reason.cause(), describe(change)))
        } else if let Some(refusal) = former.iter().find_map(|key| self.refusals.get(key)) {
            (REMOVAL_HELD.into(), format!("it is written, but its old ARN keeps its entry: {}", advice(refusal)))
        } else if let Some(dead) = observed.dead_entry(&principal).filter(|_| is_dead) {
            ("DeadEntry".into(), dead)
        } else if plan.backend == Backend::AwsAuth && observed.entry(&key).is_some() {
            (OVERRIDDEN.into(), "it is in aws-auth, but an access entry overrides that".into())
        } else {
            (SYNCED.into(), format!("it is in effect through {}", plan.backend))
        }
    }
}

impl State {
    /// Checks the verdict in memory, which is newer, and then the status, which survives a restart.
    pub(super) fn was_applied(&self, object: &MappingObject) -> bool {
        let verdict = self.verdict_on(object).filter(|verdict| verdict.revision == object.revision);
        verdict.is_some_and(|verdict| verdict.was_applied)
            || object.status.applied_generation == object.revision.generation
    }

    /// The principal that the mapping was last applied for, if it now names another or none.
    pub(super) fn previous(&self, object: &MappingObject) -> Option<Key> {
        self.applied_arn(object).map(|arn| Key::of(&arn)).filter(|applied| Some(applied) != object.key().as_ref())
    }

    /// This operator saw the annotation being put on, a short while ago.
    pub(super) fn is_fresh(&self, object: &MappingObject, annotation: OverrideAnnotation) -> bool {
        let fresh = self.fresh.get(&object.mapping.name);
        object.overrides.contains(&annotation) && fresh.is_some_and(|fresh| fresh.has(annotation))
    }

    pub(super) fn honours(&self, object: &MappingObject, annotation: OverrideAnnotation) -> bool {
        let is_unspent = object.overrides.contains(&annotation) && !self.is_spent(object, annotation);
        self.is_fresh(object, annotation) || (is_unspent && !object.is_deleted)
    }

    /// Whether the force annotation applies. A hold marks it as spent, so an unspent one on a held mapping was added
    /// after the hold, to override it.
    pub(super) fn is_forced(&self, object: &MappingObject) -> bool {
        let is_held =
            object.status.conditions.iter().any(|condition| {
                is_hold(&condition.reason) && condition.observed_generation == object.revision.generation
            });
        self.is_fresh(object, OverrideAnnotation::Force) || (is_held && self.honours(object, OverrideAnnotation::Force))
    }

    /// The principals whose entries were written for the mapping before it named its present one.
    fn former(&self, object: &MappingObject) -> BTreeSet<Key> {
        let mut former = self.verdict_on(object).map(|verdict| verdict.written.clone()).unwrap_or_default();
        former.extend(self.previous(object));
        former.retain(|key| Some(key) != object.key().as_ref());
        former
    }

    fn is_spent(&self, object: &MappingObject, annotation: OverrideAnnotation) -> bool {
        match self.verdict_on(object) {
            Some(verdict) => verdict.spent.contains(&annotation),
            // A mapping that is in effect has spent its annotations, even if no condition records that yet.
            None => object.status.conditions.iter().any(|condition| {
                condition.type_ == annotation.condition() || [SYNCED, OVERRIDDEN].contains(&&*condition.reason)
            }),
        }
    }

    fn applied_arn(&self, object: &MappingObject) -> Option<String> {
        match self.verdict_on(object) {
            Some(verdict) => verdict.applied_arn.clone(),
            None => object.status.applied_generation.and(object.status.canonical_arn.clone()),
        }
    }

    /// The last one on any revision of this object.
    fn verdict_on(&self, object: &MappingObject) -> Option<&Verdict> {
        self.verdicts.get(&object.mapping.name).filter(|verdict| verdict.revision.uid == object.revision.uid)
    }

    fn verdict(&self, object: &MappingObject, reason: String, message: String) -> Verdict {
        let is_done = [SYNCED, OVERRIDDEN].contains(&&*reason);
        let is_spent = |annotation: &OverrideAnnotation| {
            is_done
                || !self.honours(object, *annotation)
                || (*annotation == OverrideAnnotation::Force && is_hold(&reason))
        };
        let mut written = if is_done { BTreeSet::new() } else { self.former(object) };
        written.extend(object.key().filter(|_| reason == REMOVAL_HELD));
        let arn = object.mapping.spec.principal().ok().map(|principal| principal.to_string());
        Verdict {
            revision: object.revision.clone(),
            was_deleted: object.is_deleted,
            was_applied: is_done || reason == REMOVAL_HELD || self.was_applied(object),
            applied_arn: if is_done { arn } else { self.applied_arn(object) },
            written,
            spent: object.overrides.iter().copied().filter(is_spent).collect(),
            reason,
            message,
        }
    }
}

impl LeaderTerm<'_> {
    pub(super) async fn judge(&self, outcome: &PassOutcome<'_>) {
        let plan = outcome.plan;
        let judge = IndexedPlan {
            outcome,
            refusals: plan.refusals.iter().filter_map(|refusal| Some((refusal.key.as_ref()?, refusal))).collect(),
            changes: plan.changes.iter().map(|change| (change.key(), change)).collect(),
        };
        self.set_verdicts(outcome.objects, |state, object| judge.ready(object, &state.former(object)));
        self.announce_outcome(outcome).await;
    }

    /// No mapping can be applied. If aws-auth is the cause, that lasts until someone mends it.
    pub(super) async fn judge_unplanned(
        &self,
        objects: &MappingObjects,
        observed: &Observed,
        evidence: &Evidence,
        failure: &Failure,
    ) {
        let reason = if failure.kind == FailureKind::Rejected { BLOCKED } else { "Failed" };
        self.set_verdicts(objects, |_, _| (reason.to_owned(), failure.one_line()));
        let mapped: BTreeSet<_> = objects.values().filter_map(MappingObject::key).collect();
        self.announce_failure(observed, evidence, &mapped, (reason, failure.one_line())).await;
    }

    fn set_verdicts(&self, objects: &MappingObjects, ready: impl Fn(&State, &MappingObject) -> (String, String)) {
        let state = &mut *self.state.borrow_mut();
        let verdict = |(name, object): (&String, &MappingObject)| {
            let (reason, message) = ready(state, object);
            (name.clone(), state.verdict(object, reason, message))
        };
        state.verdicts = objects.iter().map(verdict).collect();
        let metrics = self.context.metrics();
        metrics.clear(&MAPPINGS);
        metrics.set(&MAPPINGS, &[("reason", SYNCED)], 0.0);
        state.verdicts.values().for_each(|verdict| metrics.add(&MAPPINGS, &[("reason", &verdict.reason)], 1.0));
        self.judged.notify_one();
    }
}

fn is_hold(reason: &str) -> bool {
    [GUARDED, REMOVAL_HELD].contains(&reason)
}

pub(super) fn describe(change: &Change) -> String {
    match &change.after {
        Some(access) => format!("{} {} with {access}", change.action, change.arn),
        None => format!("{} {}", change.action, change.arn),
    }
}

fn advice(Refusal { reason, message, digest, .. }: &Refusal) -> String {
    match (reason, digest) {
        (Reason::OwnedByOther | Reason::TakeoverHeld, _) => {
            let annotation = format!("{TAKE_OVER_ANNOTATION}=true");
            format!("{message}; to take the entry over, annotate the mapping with {annotation}, anew if it has that")
        }
        (_, Some(digest)) => format!("{message}; to go ahead, annotate the mapping with {CONFIRM_ANNOTATION}={digest}"),
        _ => message.clone(),
    }
}
