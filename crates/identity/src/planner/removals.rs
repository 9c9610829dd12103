//! Removes the entries that the owner no longer lists, and holds a mass removal that nobody has looked at.

use std::collections::{BTreeMap, BTreeSet};

use kreach_aws_auth::principal::Key;

use super::Planner;
use crate::{Action, Backend, Change, Mapping, Principal, Reason, Refusal};

/// More removals than this in quick succession are a mass removal.
const MOST_IN_SUCCESSION: usize = 5;
/// So are this many at once, if they are at least half of the owner's entries.
const FEWEST_AT_ONCE: usize = 3;

impl Planner<'_> {
    pub(super) fn prune(&mut self, listed: &BTreeSet<Key>) {
        let request = self.request;
        let departed: BTreeMap<_, _> =
            request.departed.iter().filter_map(|gone| Some((gone.spec.principal().ok()?.key(), gone))).collect();
        let forcing_successors = request.mappings.iter().filter(|mapping| mapping.force);
        let replaced_by_force: BTreeSet<_> = forcing_successors.filter_map(|it| it.previous.as_ref()).collect();
        let in_aws_auth: BTreeMap<_, _> =
            self.observed.aws_auth.live().into_iter().map(|(principal, _)| (principal.key(), principal)).collect();
        let unlisted: Vec<_> = self.held.iter().filter(|(key, _)| !listed.contains(key)).collect();
        let mut removals = Vec::new();
        for (key, held) in unlisted {
            let gone = departed.get(key);
            let left_by = |gone: &&Mapping| {
                gone.inherited && gone.spec.access().ok().zip(held.access.as_ref()).is_some_and(|(a, b)| a.is_same(b))
            };
            if !held.owner.as_ref().map_or_else(|| gone.is_some_and(left_by), |holder| *holder == request.owner) {
                continue;
            }
            let entry = self.observed.entry(key).or(held.dead.as_ref());
            let spelled = entry.map(|entry| &entry.principal).or(in_aws_auth.get(key));
            let Some(principal) = spelled.cloned().or_else(|| key.as_str().parse().ok()) else { continue };
            let before = held.access.as_ref().or(held.dead.as_ref().map(|entry| &entry.access));
            let mut change = Change::new(principal, before.cloned(), None);
            change.forced = gone.is_some_and(|gone| gone.force) || replaced_by_force.contains(key);
            change.dead_entry = held.dead.as_ref().map(|entry| entry.principal_arn.clone());
            removals.push(change);
        }
        for change in removals {
            if let Some(warning) = self.what_remains(&change.principal, in_aws_auth.contains_key(&change.key())) {
                self.warn(&change.principal, warning);
            }
            self.plan.changes.push(change);
        }
    }

    /// How a principal still gets in once its entry is gone.
    fn what_remains(&self, principal: &Principal, is_in_aws_auth: bool) -> Option<&'static str> {
        match self.plan.backend {
            Backend::AwsAuth if self.observed.entry(&principal.key()).is_some() => {
                Some("its access entry stays, so it keeps its access")
            }
            Backend::AccessEntries if is_in_aws_auth => Some("its entry in aws-auth applies again"),
            _ if self.observed.aws_auth.accounts().iter().any(|(id, _)| *id == principal.account) => {
                Some("it can still log in, under its ARN, because mapAccounts lists its account")
            }
            _ => None,
        }
    }

    /// A mapping whose new ARN is not applied keeps the entry of its old one.
    pub(super) fn spare_predecessors(&mut self) {
        let refused: BTreeSet<_> = self.plan.refusals.iter().filter_map(|refusal| refusal.key.as_ref()).collect();
        let is_stuck = |mapping: &&Mapping| {
            mapping.paused || !mapping.spec.principal().is_ok_and(|principal| !refused.contains(&principal.key()))
        };
        let edited = self.request.mappings.iter().filter(|mapping| mapping.previous.is_some());
        let spared: BTreeSet<_> = edited.filter(is_stuck).filter_map(|mapping| mapping.previous.as_ref()).collect();
        self.plan.changes.retain(|change| change.after.is_some() || !spared.contains(&change.key()));
    }

    /// One refusal for each entry of a mass removal, all with one digest. `intended` counts the removals that the
    /// guards have held too.
    pub(super) fn mass_removal(&self, intended: usize) -> Vec<Refusal> {
        let Some(unattended) = &self.request.unattended else { return Vec::new() };
        let has_own_override =
            |change: &Change| change.forced || self.plan.overridden.iter().any(|it| it.key == Some(change.key()));
        let removals = self.plan.changes.iter().filter(|change| change.action == Action::Remove);
        let removals: Vec<_> = removals.filter(|change| !has_own_override(change)).collect();
        let owned = self.held.values().filter(|held| held.owner.as_ref() == Some(&self.request.owner)).count();
        let why = if removals.len() + unattended.recent_removals > MOST_IN_SUCCESSION
            || (removals.len() > 1 && intended >= FEWEST_AT_ONCE && intended * 2 >= owned)
        {
            "many mappings were deleted at once"
        } else if unattended.distrusts_absence {
            "every mapping vanished, as when their CRD is deleted"
        } else {
            return Vec::new();
        };
        let occasions: Vec<_> = removals.iter().map(|change| self.occasion(&change.key())).collect();
        let digest = self.overrides().digest(&(&removals, occasions));
        removals.iter().map(|change| change.refused(Reason::Guarded, why).with_digest(digest.clone())).collect()
    }
}
