//! Someone who could administer the cluster before a plan still can after it.
//!
//! aws-auth accepts any ARN, so a listed administrator may be a typo. Each is ranked by [`Certainty`], and a plan must
//! keep at least one of the highest rank.

use std::collections::{BTreeMap, BTreeSet};

use kreach_aws_auth::principal::Key;

use super::{Guards, Objection};
use crate::Principal;
use crate::bindings::Sessions;
use crate::entries::Lookup;
use crate::grants::Grants;
use crate::plan::Admins;

/// How sure it is that an administrator can log in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    /// IAM has no such principal, or it is in another partition.
    Missing,
    /// It replaced another administrator or is from a new account, and its login is unverified.
    Unproven,
    /// It is in another account, or needs the right session name.
    Possible,
    Likely,
}

type RankedAdmins = BTreeMap<Key, (Principal, Certainty)>;

impl Guards<'_> {
    pub(super) fn last_admins(&self, after: &Grants) -> Vec<Objection> {
        let mut were = self.ranked(&self.before);
        // Otherwise anyone who raised their own entry by hand would be protected as the last administrator.
        were.retain(|key, _| !self.drifted.contains(key));
        let will_be = self.ranked(after);
        let Some(best) = were.values().map(|(_, certainty)| *certainty).max() else { return Vec::new() };
        let carries_on = |(key, (_, certainty)): (&Key, &(Principal, Certainty))| {
            let was_admin = were.contains_key(key) || self.drifted.contains(key);
            *certainty >= best && (was_admin || best == Certainty::Missing)
        };
        if will_be.iter().any(carries_on) {
            return Vec::new();
        }
        let why = match will_be.values().max_by_key(|(_, certainty)| *certainty) {
            None => "this leaves no administrator".to_owned(),
            Some((successor, _)) if self.is_in_other_partition(successor) => {
                format!("this leaves no administrator but {successor}, which is in another partition than the cluster")
            }
            Some((successor, _)) if self.sessions(successor, after) == Some(Sessions::Some) => format!(
                "this leaves no administrator but {successor}, which is one only under the right session name; \
                 give it a group that makes it one"
            ),
            Some((successor, Certainty::Missing)) => {
                format!("this leaves no administrator but {successor}, which IAM does not have")
            }
            Some((successor, _)) => format!(
                "this leaves no administrator that is known to work; keep it until you have logged in as {successor}"
            ),
        };
        let last = were.into_values().filter(|(_, certainty)| *certainty == best);
        last.map(|(principal, _)| Objection { principal, code: "administrator", why: why.clone() }).collect()
    }

    pub(crate) fn admins(&self, after: &Grants) -> Admins {
        Admins {
            before: self.ranked(&self.before).into_keys().collect(),
            after: self.ranked(after).into_keys().collect(),
        }
    }

    /// The administrators before and after, if a plan changes who they are. IAM is worth asking about them then.
    pub(crate) fn admins_at_stake(&self, after: &Grants) -> Vec<Principal> {
        let mut were = self.ranked(&self.before);
        let will_be = self.ranked(after);
        if were.keys().eq(will_be.keys()) {
            return Vec::new();
        }
        were.extend(will_be);
        were.into_values().map(|(principal, _)| principal).collect()
    }

    /// The unproven administrators once `after` is written. `intended` is the result with nothing held back.
    pub(crate) fn unproven_after(&self, intended: &Grants, after: &Grants) -> BTreeSet<Key> {
        let were = self.ranked(&self.before);
        let will_be = self.ranked(after);
        let is_unproven = |key: &Key| will_be.get(key).is_some_and(|(_, certainty)| *certainty <= Certainty::Unproven);
        // If only unproven administrators remain, clear the mark, so that later plans protect them.
        let has_better = were.keys().any(|key| will_be.contains_key(key) && !is_unproven(key));
        let mut unproven: BTreeSet<_> =
            self.unproven.iter().filter(|key| has_better && is_unproven(key)).cloned().collect();

        let would_be = self.ranked(intended);
        let replaces_one = were.keys().any(|key| !would_be.contains_key(key) && !self.drifted.contains(key));
        let is_new_account = |Principal { partition, account, .. }: &Principal| {
            let is_new_partition = were.values().all(|(admin, _)| admin.partition != *partition);
            let is_known = were.values().any(|(admin, _)| admin.account == *account);
            is_new_partition || !(is_known || self.home_accounts.contains(account))
        };
        for (key, (principal, _)) in &will_be {
            let is_new = !were.is_empty() && !were.contains_key(key) && !self.drifted.contains(key);
            if is_new && !self.is_proven(key, after) && (replaces_one || is_new_account(principal)) {
                unproven.insert(key.clone());
            }
        }
        unproven
    }

    fn ranked(&self, grants: &Grants) -> RankedAdmins {
        let rank = |(key, principal): (Key, Principal)| {
            let sessions = self.sessions(&principal, grants)?;
            let certainty = self.certainty(&key, &principal, sessions, grants);
            Some((key, (principal, certainty)))
        };
        self.principals(grants).into_iter().filter_map(rank).collect()
    }

    /// Which of its sessions are administrators.
    fn sessions(&self, principal: &Principal, grants: &Grants) -> Option<Sessions> {
        self.evidence.administrators(principal, &grants.access(principal)?)
    }

    fn is_in_other_partition(&self, principal: &Principal) -> bool {
        self.partition.as_ref().is_some_and(|home| *home != principal.partition)
    }

    fn certainty(&self, key: &Key, principal: &Principal, sessions: Sessions, grants: &Grants) -> Certainty {
        let is_proven = self.is_proven(key, grants);
        let is_foreign = !self.home_accounts.is_empty() && !self.home_accounts.contains(&principal.account);
        let is_missing = !is_proven && matches!(self.evidence.lookups.get(key), Some(Lookup::Missing));
        if is_missing || self.is_in_other_partition(principal) {
            Certainty::Missing
        } else if !is_proven && self.unproven.contains(key) {
            Certainty::Unproven
        } else if sessions == Sessions::Some || (!is_proven && is_foreign) {
            Certainty::Possible
        } else {
            Certainty::Likely
        }
    }

    /// It is the caller, IAM has it, or EKS accepted an access entry for it.
    fn is_proven(&self, key: &Key, grants: &Grants) -> bool {
        self.caller.is_some_and(|caller| caller.key() == *key)
            || matches!(self.evidence.lookups.get(key), Some(Lookup::Found(_)))
            || grants.has_entry(key)
    }
}
