//! Leaves out changes until those that remain pass the guards and can be written.

use std::collections::BTreeSet;

use kreach_aws_auth::store;

use super::{Planner, Write};
use crate::grants::Grants;
use crate::guards::Guards;
use crate::{Action, Backend, Change, Mapping, Reason, Refusal};

impl Planner<'_> {
    pub(super) fn settle(&mut self) {
        self.spare_predecessors();
        if self.plan.changes.is_empty() {
            return;
        }
        let mut guards = Guards::new(self.observed, self.evidence, self.request.caller.as_ref());
        guards.unproven.clone_from(&self.ledger.unproven);
        guards.drifted = self.plan.changes.iter().filter(|change| change.repairs_drift).map(Change::key).collect();
        let intended = self.result(&guards);
        self.plan.admins_at_stake = guards.admins_at_stake(&intended);
        let removals = self.plan.changes.iter().filter(|change| change.action == Action::Remove).count();

        while !self.plan.changes.is_empty() {
            let refusals = match self.pass_guards(&guards, removals).and_then(|()| self.write(&guards, &intended)) {
                Ok(write) => return self.plan.write = Some(write),
                Err(refusals) => refusals,
            };
            let refused: BTreeSet<_> = refusals.iter().filter_map(|refusal| refusal.key.as_ref()).collect();
            // If the objection cannot be traced to one change, refuse them all.
            let has_culprit = self.plan.changes.iter().any(|change| refused.contains(&change.key()));
            let left_out = self.plan.changes.extract_if(.., |change| !has_culprit || refused.contains(&change.key()));
            self.plan.refused.extend(left_out);
            self.plan.overridden.retain(|passed| passed.key.as_ref().is_some_and(|key| !refused.contains(key)));
            self.plan.refusals.extend(refusals);
            self.spare_predecessors();
        }
    }

    fn result(&self, guards: &Guards<'_>) -> Grants {
        guards.before().changed(self.plan.backend, &self.plan.changes)
    }

    fn pass_guards(&mut self, guards: &Guards<'_>, intended_removals: usize) -> Result<(), Vec<Refusal>> {
        let before = guards.before();
        let after = self.result(guards);
        let forced: BTreeSet<_> = self.plan.changes.iter().filter(|change| change.forced).map(Change::key).collect();
        let mut refusals = Vec::new();
        for objection in guards.objections(&after) {
            let key = objection.principal.key();
            let refusal = self.overrides().refusal(&objection, &before, &after, self.occasion(&key));
            if !forced.contains(&key) && !self.overrides().lets_through(&refusal) {
                refusals.push(refusal);
            } else if self.plan.overridden.iter().all(|passed| passed.digest != refusal.digest) {
                self.plan.overridden.push(refusal);
            }
        }
        if !refusals.is_empty() {
            return Err(refusals);
        }
        let mass_removal = self.mass_removal(intended_removals);
        if let Some(held) = mass_removal.first().filter(|refusal| !self.overrides().lets_through(refusal)) {
            self.plan.mass_removal.clone_from(&held.digest);
            return Err(mass_removal);
        }
        self.plan.overridden.extend(mass_removal);
        Ok(())
    }

    /// The standing annotations of the mappings that are in effect once the plan is written.
    fn used_annotations(&self) -> impl Iterator<Item = &String> {
        let refused: BTreeSet<_> = self.plan.refusals.iter().filter_map(|refusal| refusal.key.as_ref()).collect();
        let is_in_effect = move |mapping: &&Mapping| {
            !mapping.paused && mapping.spec.principal().is_ok_and(|principal| !refused.contains(&principal.key()))
        };
        self.request.mappings.iter().filter(is_in_effect).filter_map(|mapping| mapping.standing_annotation.as_ref())
    }

    /// Fails with at least one of the changes refused.
    fn write(&self, guards: &Guards<'_>, intended: &Grants) -> Result<Write, Vec<Refusal>> {
        let changes = &self.plan.changes;
        let owner = &self.request.owner;
        if self.plan.backend == Backend::AccessEntries {
            let existing = self.observed.entries().map(|(key, entry)| (key.clone(), entry.clone())).collect();
            return Ok(Write::Entries { existing, owner: owner.clone(), admins: guards.admins(&self.result(guards)) });
        }
        // Blames the changes that `is_cause` picks out, or all of them if it picks none.
        let blame = |is_cause: &dyn Fn(&Change) -> bool, why: &str| {
            let causes: Vec<_> = changes.iter().filter(|change| is_cause(change)).collect();
            let causes = if causes.is_empty() { changes.iter().collect() } else { causes };
            causes.iter().map(|change| change.refused(Reason::Unwritable, why)).collect::<Vec<_>>()
        };
        let edited = |changes: &[Change]| {
            let in_text = changes.iter().filter(|change| !matches!(change.action, Action::Adopt | Action::Forget));
            let edits: Vec<_> = in_text.map(|change| (&change.principal, change.after.as_ref())).collect();
            self.observed.aws_auth.edited(&edits)
        };
        let after = edited(changes).ok_or_else(|| {
            let why = "aws-auth cannot be edited here without changing other entries; write out its YAML anchors";
            blame(&|change| change.before.is_some() && edited(std::slice::from_ref(change)).is_none(), why)
        })?;
        let mut ledger = self.ledger.clone();
        for change in changes.iter().filter(|change| !change.stays_unowned) {
            match change.after {
                Some(_) => ledger.owners.insert(change.key(), owner.clone()),
                None => ledger.owners.remove(&change.key()),
            };
        }
        ledger.unproven = guards.unproven_after(intended, &self.result(guards));
        let confirmed = self.plan.overridden.iter().filter(|passed| self.overrides().is_confirmed(passed));
        ledger.spend(confirmed.filter_map(|passed| passed.digest.clone()));

        for name in self.used_annotations() {
            ledger.annotated.entry(owner.clone()).or_default().insert(name.clone());
        }

        let current = &self.observed.config_map;
        let next = store::successor(current, &after, &ledger);
        match store::too_large(current, &next) {
            Some(why) => Err(blame(&Change::takes_more_room, &why)),
            None => Ok(Write::ConfigMap { current: current.clone().into(), next: next.into() }),
        }
    }
}
