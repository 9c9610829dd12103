//! Events on aws-auth, and the gauges beside them, for what belongs to no one mapping.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use kreach_aws_auth::principal::Key;
use kreach_k8s::CONFIRM_ANNOTATION;
use kreach_operator::Metric;
use kube::Resource;
use kube::runtime::events::EventType;

use super::LeaderTerm;
use super::object::MappingObject;
use super::verdict::{PassOutcome, REMOVAL_HELD, describe};
use crate::evidence::Evidence;
use crate::{Backend, Change, Observed, Refusal, Unlisted, unlisted};

const ORPHANS: Metric = Metric::gauge("kreach_identity_orphans", "Entries that no mapping accounts for.");
const ORPHAN_ADMINS: Metric =
    Metric::gauge("kreach_identity_orphan_administrators", "Administrators that no mapping accounts for.");
const HELD: Metric = Metric::gauge("kreach_identity_held_removals", "Entries that stay, though their mapping is gone.");
const EVENTS_AT_ONCE: usize = 8;

/// An event's reason and note.
type Notice = (&'static str, String);

impl LeaderTerm<'_> {
    pub(super) async fn announce_outcome(&self, outcome: &PassOutcome<'_>) {
        let PassOutcome { objects, observed, plan, skip_reason } = outcome;
        let mut notices = BTreeSet::new();
        match skip_reason {
            Some(skip_reason) => {
                let note = |change| format!("{}; it would {}", skip_reason.cause(), describe(change));
                notices.extend(plan.changes.iter().map(|change| (skip_reason.reason(), note(change))));
            }
            None if plan.changes.is_empty() => {}
            None => {
                let changes: Vec<_> = plan.changes.iter().map(|it| format!("{} {}", it.action, it.arn)).collect();
                let note = format!("changed {}: {}", plan.backend, changes.join(", "));
                self.context.event(&reference(observed), EventType::Normal, "Updated", &note).await;
                notices.extend(plan.overridden.iter().map(|passed| ("Forced", passed.message.clone())));
            }
        }

        let mapped: BTreeSet<_> = objects.values().filter(|it| !it.is_deleted).filter_map(MappingObject::key).collect();
        let is_unmapped = |refusal: &&Refusal| refusal.key.as_ref().is_some_and(|key| !mapped.contains(key));
        let held: Vec<_> = plan.refusals.iter().filter(is_unmapped).collect();
        let entries: BTreeSet<_> = held.iter().map(|refusal| &refusal.key).collect();
        self.context.metrics().set(&HELD, &[], entries.len() as f64);
        notices.extend(held_removals(&held).into_iter().map(|note| (REMOVAL_HELD, note)));

        let changed = plan.changes.iter().filter(|change| skip_reason.is_none() && change.before != change.after);
        notices.extend(self.orphans(observed, &plan.unlisted, &changed.map(Change::key).collect()));
        let reason = |note| if observed.warnings.contains(note) { "Unchecked" } else { "Caution" };
        notices.extend(plan.warnings.iter().map(|note| (reason(note), note.clone())));
        self.announce(observed, notices).await;
    }

    /// With no plan, whoever can still log in without a mapping is reported all the same.
    pub(super) async fn announce_failure(
        &self,
        observed: &Observed,
        evidence: &Evidence,
        mapped: &BTreeSet<Key>,
        failure: Notice,
    ) {
        let backend = observed.backend(self.settings.backend).unwrap_or(Backend::AwsAuth);
        let mut notices =
            self.orphans(observed, &unlisted::find(observed, evidence, backend, mapped), &BTreeSet::new());
        notices.insert(failure);
        self.announce(observed, notices).await;
    }

    /// Grants that no owner and no mapping accounts for, and entries of aws-auth that are shadowed or never match.
    /// coveo's operator leaves both kinds behind when a username changes.
    fn orphans(&self, observed: &Observed, unlisted: &[Unlisted], rewritten: &BTreeSet<Key>) -> BTreeSet<Notice> {
        let is_reported = |username| !self.settings.ignored_usernames.contains(username);
        let unlisted: Vec<_> = unlisted.iter().filter(|grant| is_reported(&grant.access.username)).collect();
        let logins = observed.aws_auth.logins();
        let void = observed.aws_auth.entries().filter(|entry| {
            let key = Key::of(&entry.arn);
            let is_in_effect = logins.get(&key).is_some_and(|access| access.is_same(&entry.access));
            !is_in_effect && !rewritten.contains(&key) && !entry.access.is_node() && is_reported(&entry.access.username)
        });
        let void = void.map(|entry| format!("{} with {}", entry.arn, entry.access));
        let orphans: Vec<_> = unlisted.iter().map(ToString::to_string).chain(void).collect();
        let metrics = self.context.metrics();
        metrics.set(&ORPHANS, &[], orphans.len() as f64);
        metrics.set(&ORPHAN_ADMINS, &[], unlisted.iter().filter(|grant| grant.administrator).count() as f64);
        orphans.iter().map(|orphan| ("Orphan", format!("no mapping accounts for the entry of {orphan}"))).collect()
    }

    /// Records an event for each notice, and does not repeat it while the notice still applies.
    async fn announce(&self, observed: &Observed, notices: BTreeSet<Notice>) {
        let known = std::mem::replace(&mut self.state.borrow_mut().announced, notices.clone());
        let reference = reference(observed);
        let announce = async |(reason, note): &Notice| {
            self.context.event(&reference, EventType::Warning, reason, note).await;
        };
        stream::iter(notices.difference(&known)).for_each_concurrent(EVENTS_AT_ONCE, announce).await;
    }
}

/// One note for each digest. How to confirm comes before the list of entries, because long notes are truncated.
fn held_removals(refusals: &[&Refusal]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut by_digest = BTreeMap::<_, Vec<_>>::new();
    for refusal in refusals {
        match &refusal.digest {
            Some(digest) => by_digest.entry(digest).or_default().push(*refusal),
            None => notes.push(format!("{}; the entry stays", refusal.message)),
        }
    }
    for (digest, held) in by_digest {
        let way_through = format!("annotate aws-auth with {CONFIRM_ANNOTATION}={digest}");
        notes.push(match &held[..] {
            [one] => format!("{}; the entry stays until you {way_through}", one.message),
            many => {
                let arns: Vec<_> = many.iter().filter_map(|refusal| Some(refusal.key.as_ref()?.as_str())).collect();
                let count = many.len();
                format!("a mass removal is held: {count} entries stay until you {way_through}: {}", arns.join(", "))
            }
        });
    }
    notes
}

fn reference(observed: &Observed) -> ObjectReference {
    ObjectReference {
        name: Some(kreach_aws_auth::NAME.into()),
        namespace: Some(kreach_aws_auth::NAMESPACE.into()),
        ..observed.config_map.object_ref(&())
    }
}
