//! The change that each mapping asks for, or why it cannot have it.

use std::collections::{BTreeMap, BTreeSet};

use kreach_aws_auth::flaws;
use kreach_aws_auth::principal::Key;
use kreach_input::nearest;

use super::{CurrentEntry, Planner};
use crate::bindings::Sessions;
use crate::entries::{self, Lookup};
use crate::{Access, Action, Backend, Change, Flaw, Mapping, Principal, Reason, Refusal};

impl Planner<'_> {
    /// Plans each mapping on its own, and gives every principal that is named.
    pub(super) fn take_mappings(&mut self) -> BTreeSet<Key> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        let mut in_order = Vec::new();
        for mapping in &self.request.mappings {
            match mapping.spec.principal() {
                Ok(principal) => {
                    claims.entry(principal.key()).or_default().push(mapping.name.as_str());
                    in_order.push((principal, mapping));
                }
                Err(why) => self.plan.refusals.push(Refusal::unplaced(format!("{}: {why}", mapping.name))),
            }
        }
        let mut listed = BTreeSet::new();
        for (principal, mapping) in in_order.into_iter().filter(|(principal, _)| listed.insert(principal.key())) {
            let outcome = match &claims[&principal.key()][..] {
                [_] if mapping.paused => Ok(None),
                [_] => self.change_for(&principal, mapping),
                names => {
                    let why = format!("it is mapped by {}; keep one", names.join(" and "));
                    Err(Refusal::of(&principal, Reason::Conflict, why))
                }
            };
            match outcome {
                Ok(change) => self.plan.changes.extend(change),
                Err(refusal) => self.plan.refusals.push(refusal),
            }
        }
        listed
    }

    fn change_for(&mut self, principal: &Principal, mapping: &Mapping) -> Result<Option<Change>, Refusal> {
        let invalid = |why: String| Refusal::of(principal, Reason::Invalid, why);
        let held = self.held.get(&principal.key()).cloned().unwrap_or_default();
        let after = self.wanted(principal, mapping).map_err(invalid)?;
        let is_ours = held.owner.as_ref() == Some(&self.request.owner);
        let is_right = held.access.as_ref().is_some_and(|before| before.is_same(&after)) && !held.unsettled;
        self.check_flaws(principal, mapping, held.access.as_ref(), &after).map_err(invalid)?;
        self.warn_about(principal, &after, is_right);
        if is_right && is_ours {
            return Ok(None);
        }

        let mut change = Change::new(principal.clone(), held.access.clone(), Some(after));
        change.forced = mapping.force;
        change.repairs_drift = mapping.was_applied;
        change.dead_entry = held.dead.as_ref().map(|entry| entry.principal_arn.clone());
        match change.action {
            _ if is_right => change.action = Action::Adopt,
            Action::Add if self.plan.backend == Backend::AccessEntries => {
                change.arn = match self.evidence.lookups.get(&principal.key()) {
                    Some(Lookup::Found(arn)) => arn.clone(),
                    // The plan warns of the dead entry. It must not hold up the owner's other changes.
                    Some(Lookup::Missing) if held.dead.is_some() => return Ok(None),
                    Some(Lookup::Missing) => return Err(invalid("IAM has no such principal".to_owned())),
                    None => principal.with_path(),
                };
                entries::refuse_service_linked(&change.arn).map_err(invalid)?;
            }
            Action::Update if held.owner.is_none() => {
                self.warn(principal, "this takes over an entry that someone else wrote");
            }
            _ => {}
        }
        if !is_ours {
            self.take_over(&change, mapping, &held)?;
        }
        Ok(Some(change))
    }

    /// Refuses an entry of another owner, and one that coveo's operator left out of step, unless it may be taken.
    fn take_over(&mut self, change: &Change, mapping: &Mapping, held: &CurrentEntry) -> Result<(), Refusal> {
        let owner = held.owner.as_ref().filter(|_| held.access.is_some() || held.dead.is_some());
        let refusal = match owner {
            Some(owner) => {
                let refusal = change.refused(Reason::OwnedByOther, format!("its entry belongs to the owner `{owner}`"));
                Refusal { owner: Some(owner.clone()), ..refusal }
            }
            None if mapping.inherited && change.action != Action::Adopt => {
                let now = self.observed.aws_auth.logins().remove(&change.key());
                if now.as_ref().is_some_and(|now| mapping.spec.access().is_ok_and(|wanted| wanted.is_same(now))) {
                    return Ok(());
                }
                let now = now.map_or_else(|| "no access".to_owned(), |access| access.to_string());
                change.refused(Reason::TakeoverHeld, format!("the operator before left it with {now}, not as mapped"))
            }
            None => return Ok(()),
        };
        let digest = self.overrides().digest(&(change, owner, self.occasion(&change.key())));
        let refusal = refusal.with_digest(digest);
        let is_named = owner.is_some_and(|owner| self.request.take_over_from.contains(owner));
        let is_annotated = mapping.take_over || mapping.force || self.has_unused_annotation(mapping, change);
        if is_named || is_annotated || self.overrides().lets_through(&refusal) {
            self.plan.overridden.push(refusal);
            return Ok(());
        }
        self.plan.refused.push(change.clone());
        Err(refusal)
    }

    /// Access entries have no ledger to record its use, so there it may only take an entry as it is.
    fn has_unused_annotation(&self, mapping: &Mapping, change: &Change) -> bool {
        let Some(name) = &mapping.standing_annotation else { return false };
        match self.plan.backend {
            Backend::AwsAuth => !self.ledger.annotated.get(&self.request.owner).is_some_and(|used| used.contains(name)),
            Backend::AccessEntries => change.action == Action::Adopt,
        }
    }

    /// A mapping's access as the backend would hold it.
    fn wanted(&self, principal: &Principal, mapping: &Mapping) -> Result<Access, String> {
        let access = mapping.spec.access()?;
        if self.plan.backend == Backend::AwsAuth {
            return if access.policies.is_empty() {
                Ok(access)
            } else {
                Err("aws-auth cannot hold access policies; use the access-entries backend".to_owned())
            };
        }
        let existing = self.observed.entry(&principal.key());
        if existing.is_some_and(|entry| entry.access.is_same(&access)) {
            return Ok(access);
        }
        let access = entries::translate(principal, &access, self.observed.account())?;
        let is_new = |name: &&String| !existing.is_some_and(|entry| entry.access.policies.contains_key(*name));
        if let Some(known) = &self.evidence.policies
            && let Some(unknown) = access.policies.keys().filter(is_new).find(|name| !known.contains(*name))
        {
            let meant = nearest(unknown, known.iter().map(String::as_str));
            let fix = meant.map(|meant| format!("did you mean {meant}? ")).unwrap_or_default();
            return Err(format!("EKS has no access policy {unknown}; {fix}`aws eks list-access-policies` lists them"));
        }
        match existing.filter(|entry| entry.kind != entries::kind_of(&access)) {
            Some(entry) => Err(format!("its access entry has the type {}, which EKS cannot change", entry.kind)),
            None => Ok(access),
        }
    }

    /// Refuses an error that the change would add. One that is in effect already is a warning, so that it holds up
    /// neither an adoption nor a repair.
    fn check_flaws(
        &mut self,
        principal: &Principal,
        mapping: &Mapping,
        before: Option<&Access>,
        after: &Access,
    ) -> Result<(), String> {
        let arn = principal.to_string();
        let mut found = flaws::of(&arn, after);
        found.retain(Flaw::is_error);
        // EKS's list of policies is authoritative, so the offline typo check is not needed.
        found.retain(|flaw| flaw.code != "misspelt-policy" || self.evidence.policies.is_none());
        let mut standing = before.map(|before| flaws::of(&arn, before)).unwrap_or_default();
        found.extend(flaws::whole_role(principal));
        standing.extend(flaws::whole_role(principal).filter(|_| before.is_some_and(|before| before.covers(after))));
        if let Some(added) = found.iter().find(|flaw| !standing.contains(flaw) && !mapping.was_applied) {
            return Err(added.to_string());
        }
        found.iter().for_each(|flaw| self.warn(principal, &flaw.to_string()));
        Ok(())
    }

    fn warn_about(&mut self, principal: &Principal, access: &Access, is_right: bool) {
        if self.plan.backend == Backend::AwsAuth {
            if let Some(entry) = self.observed.entry(&principal.key()) {
                self.warn(principal, &format!("an access entry overrides aws-auth, and gives {}", entry.access));
            }
            if matches!(self.evidence.lookups.get(&principal.key()), Some(Lookup::Missing)) {
                self.warn(principal, "IAM has no such principal");
            }
        }
        if let Some(home) = self.partition.as_ref().filter(|home| **home != principal.partition) {
            self.warn(principal, &format!("it cannot log in, as the cluster is in the partition {home}"));
        }
        if access.username.is_empty() {
            self.warn(principal, "it has no username, which some API servers and audit logs need");
        }
        match self.evidence.administrators(principal, access).filter(|_| !is_right && !access.is_admin()) {
            Some(Sessions::All) => self.warn(principal, "a ClusterRoleBinding makes this login an administrator"),
            Some(Sessions::Some) => {
                self.warn(principal, "whoever picks the right session name logs in as an administrator");
            }
            None => {}
        }
    }
}
