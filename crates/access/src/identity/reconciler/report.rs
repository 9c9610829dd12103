//! Tells people what a pass did: a condition and an event on each mapping, and events on aws-auth.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kreach_net::{Failure, FailureKind};
use kube::api::{DynamicObject, Patch};
use kube::runtime::events::EventType;
use kube::{Api, Resource};
use serde_json::json;

use super::object::{self, Revision};
use super::{Object, State, Term};
use crate::api_failure;
use crate::identity::aws_auth::{self, Ledger};
use crate::identity::mapping::{FORCE_ANNOTATION, MappingStatus};
use crate::identity::principal::Key;
use crate::identity::{Backend, Observed, Plan, Reason, Refusal};
use crate::operator::{Metric, ready_condition};

const MAPPINGS: Metric = Metric::gauge("kreach_identity_mappings", "Mappings, by the reason of their Ready condition.");
const ORPHANS: Metric = Metric::gauge("kreach_identity_orphans", "Entries of aws-auth that no mapping accounts for.");
const HELD: Metric = Metric::gauge("kreach_identity_held_removals", "Entries that stay, though their mapping is gone.");
const SYNCED: &str = "Synced";
const BLOCKED: &str = "Blocked";
const WRITES_AT_ONCE: usize = 8;
const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub(super) struct Verdict {
    revision: Revision,
    was_deleted: bool,
    /// This revision is in effect, or was at an earlier pass.
    was_applied: bool,
    reason: String,
    message: String,
}

impl Verdict {
    fn on(object: &Object, reason: impl ToString, message: String) -> (String, Self) {
        let verdict = Self {
            revision: object.revision.clone(),
            was_deleted: object.is_deleted,
            was_applied: reason.to_string() == SYNCED,
            reason: reason.to_string(),
            message,
        };
        (object.mapping.name.clone(), verdict)
    }
}

impl State {
    /// The verdict knows first, and the status remembers across restarts.
    pub(super) fn was_applied(&self, object: &Object) -> bool {
        let verdict = self.verdicts.get(&object.mapping.name).filter(|verdict| verdict.revision == object.revision);
        verdict.is_some_and(|verdict| verdict.was_applied)
            || object.status.applied_generation == object.revision.generation
    }
}

impl Term<'_> {
    pub(super) async fn judge(&self, objects: &BTreeMap<String, Object>, observed: &Observed, plan: &Plan) {
        let refused: BTreeMap<_, _> =
            plan.refusals.iter().filter_map(|refusal| Some((refusal.key.as_ref()?, refusal))).collect();
        self.set_verdicts(objects.values().map(|object| {
            match object.mapping.spec.principal().map(|principal| principal.key()) {
                Err(why) => Verdict::on(object, "Invalid", why),
                Ok(key) => match refused.get(&key) {
                    Some(refusal) => Verdict::on(object, format_args!("{:?}", refusal.reason), advice(refusal)),
                    None if plan.backend == Backend::AwsAuth && observed.entry(&key).is_some() => Verdict::on(
                        object,
                        "Overridden",
                        "it is in aws-auth, but an access entry overrides that".to_owned(),
                    ),
                    None => Verdict::on(object, SYNCED, format!("it is in effect through {}", plan.backend)),
                },
            }
        }));

        let reference = aws_auth_reference(&observed.config_map);
        if !plan.changes.is_empty() {
            let changes: Vec<_> =
                plan.changes.iter().map(|change| format!("{} {}", change.action, change.arn)).collect();
            let note = format!("changed {}: {}", plan.backend, changes.join(", "));
            self.context.event(&reference, EventType::Normal, "Updated", &note).await;
        }
        let standing = objects.values().filter(|object| !object.is_deleted);
        let mapped: BTreeSet<_> =
            standing.filter_map(|object| Some(object.mapping.spec.principal().ok()?.key())).collect();
        let held = refused.iter().filter(|(key, _)| !mapped.contains(**key));
        let held: Vec<_> = held
            .map(|(_, refusal)| format!("{}; the entry stays until it is removed by hand", refusal.message))
            .collect();
        let orphans = self.orphans(observed, &mapped, plan);
        self.context.metrics().set(&HELD, &[], held.len() as f64);
        self.context.metrics().set(&ORPHANS, &[], orphans.len() as f64);
        let (unchecked, cautions) = plan.warnings.iter().cloned().partition(|note| observed.warnings.contains(note));
        let warnings = [("RemovalHeld", held), ("Orphan", orphans), ("Unchecked", unchecked), ("Caution", cautions)];
        self.announce(
            &reference,
            warnings
                .into_iter()
                .flat_map(|(reason, notes)| notes.into_iter().map(move |note| (reason, note)))
                .collect(),
        )
        .await;
    }

    /// No mapping can be applied until someone mends aws-auth.
    pub(super) async fn judge_blocked(&self, objects: &BTreeMap<String, Object>, failure: &Failure) {
        self.set_verdicts(objects.values().map(|object| Verdict::on(object, BLOCKED, failure.one_line())));
        self.announce(&aws_auth_reference(&ConfigMap::default()), [(BLOCKED, failure.one_line())].into()).await;
    }

    fn set_verdicts(&self, verdicts: impl Iterator<Item = (String, Verdict)>) {
        let mut verdicts: BTreeMap<_, _> = verdicts.collect();
        for (name, old) in &self.state.borrow().verdicts {
            if let Some(new) = verdicts.get_mut(name).filter(|new| new.revision == old.revision) {
                new.was_applied |= old.was_applied;
            }
        }
        let metrics = self.context.metrics();
        metrics.clear(&MAPPINGS);
        metrics.set(&MAPPINGS, &[("reason", SYNCED)], 0.0);
        verdicts.values().for_each(|verdict| metrics.add(&MAPPINGS, &[("reason", &verdict.reason)], 1.0));
        self.state.borrow_mut().verdicts = verdicts;
        self.judged.notify_one();
    }

    /// Entries that no owner and no mapping accounts for, and those that a mapping's entry shadows. coveo's operator
    /// leaves both kinds behind when a username changes.
    fn orphans(&self, observed: &Observed, mapped: &BTreeSet<Key>, plan: &Plan) -> Vec<String> {
        let (ledger, logins) = (Ledger::read(&observed.config_map).unwrap_or_default(), observed.aws_auth.logins());
        let changed: BTreeSet<_> =
            plan.changes.iter().filter(|change| change.before != change.after).map(|change| change.key()).collect();
        let entries = observed.aws_auth.entries().filter(|entry| {
            let key = Key::of(&entry.arn);
            let is_in_effect = logins.get(&key).is_some_and(|access| access.is_same(&entry.access));
            let is_accounted_for =
                changed.contains(&key) || (is_in_effect && (mapped.contains(&key) || ledger.0.contains_key(&key)));
            !is_accounted_for
                && !entry.access.is_node()
                && !self.settings.ignored_usernames.contains(&entry.access.username)
        });
        entries
            .map(|entry| format!("no mapping accounts for the entry of {} with {}", entry.arn, entry.access))
            .collect()
    }

    /// Reports each warning once for as long as it stands.
    async fn announce(&self, reference: &ObjectReference, warnings: BTreeSet<(&'static str, String)>) {
        let known = std::mem::replace(&mut self.state.borrow_mut().announced, warnings.clone());
        let announce = async |(reason, note): &(&str, String)| {
            self.context.event(reference, EventType::Warning, reason, note).await
        };
        stream::iter(warnings.difference(&known)).for_each_concurrent(WRITES_AT_ONCE, announce).await;
    }

    /// Brings each mapping's status in line with its latest verdict.
    pub(super) async fn report(&self) {
        loop {
            self.judged.notified().await;
            let names: Vec<_> = self.state.borrow().verdicts.keys().cloned().collect();
            let outcomes = stream::iter(&names).map(|name| self.report_on(name)).buffer_unordered(WRITES_AT_ONCE);
            let outcomes: Vec<_> = outcomes.collect().await;
            if let Some(failure) =
                outcomes.into_iter().filter_map(Result::err).find(|failure| failure.kind != FailureKind::Missing)
            {
                tracing::warn!("{}", failure.one_line());
                tokio::time::sleep(RETRY).await;
                self.judged.notify_one();
            }
        }
    }

    async fn report_on(&self, name: &str) -> Result<(), Failure> {
        let Some((object, verdict)) = self.current(name) else { return Ok(()) };
        let api = Api::<DynamicObject>::all_with(self.context.client(), &object::resource());
        let is_ready = verdict.reason == SYNCED;
        // While aws-auth is blocked nothing is adopted, so only kopf's finalizer would remember a deleted mapping.
        if let Some(patch) = object.without_kopf(is_ready).filter(|_| verdict.reason != BLOCKED) {
            let patched = api.patch_metadata(name, &Default::default(), &Patch::Merge(patch)).await;
            patched.map_err(|error| api_failure(&format!("remove kopf's finalizer from {name}"), &error))?;
        }

        let previous = object.status.conditions.first();
        let condition =
            ready_condition(previous, object.revision.generation, is_ready, &verdict.reason, &verdict.message);
        let canonical_arn = object.mapping.spec.principal().ok().map(|principal| principal.to_string());
        let status = MappingStatus {
            canonical_arn: canonical_arn.or(object.status.canonical_arn.clone()),
            applied_generation: if verdict.was_applied {
                object.revision.generation
            } else {
                object.status.applied_generation
            },
            conditions: vec![condition],
        };
        if object.is_deleted || status == object.status {
            return Ok(());
        }
        let patched = api.patch_status(name, &Default::default(), &Patch::Merge(json!({ "status": status }))).await;
        let patched =
            Object::from(patched.map_err(|error| api_failure(&format!("write the status of {name}"), &error))?);
        if let Some(known) = self.state.borrow_mut().objects.as_mut().and_then(|objects| objects.get_mut(name)) {
            known.status = patched.status;
        }
        let kind = if is_ready { EventType::Normal } else { EventType::Warning };
        self.context.event(&object.reference(), kind, &verdict.reason, &verdict.message).await;
        Ok(())
    }

    /// The object and its verdict, unless it has changed since it was judged.
    fn current(&self, name: &str) -> Option<(Object, Verdict)> {
        let state = self.state.borrow();
        let (object, verdict) = (state.objects.as_ref()?.get(name)?, state.verdicts.get(name)?);
        (object.revision == verdict.revision && object.is_deleted == verdict.was_deleted)
            .then(|| (object.clone(), verdict.clone()))
    }
}

fn advice(Refusal { reason, message, .. }: &Refusal) -> String {
    match reason {
        Reason::Guarded | Reason::OwnedByOther | Reason::TakeoverHeld => {
            format!("{message}; to apply it anyway, annotate the mapping with {FORCE_ANNOTATION}=true")
        }
        _ => message.clone(),
    }
}

fn aws_auth_reference(config_map: &ConfigMap) -> ObjectReference {
    ObjectReference {
        name: Some(aws_auth::NAME.into()),
        namespace: Some(aws_auth::NAMESPACE.into()),
        ..config_map.object_ref(&())
    }
}
