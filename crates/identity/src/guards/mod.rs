//! The invariants that the result of every plan must keep, whether it comes from apply, the operator, a rollback or a
//! migration. They compare what each principal can do before and after, and do not look at the edits.
//!
//! - Nodes, the caller and one of the administrators can still log in and do what they did.
//! - Taking an entry away gives nobody more than they had.

mod admins;

use std::collections::{BTreeMap, BTreeSet};

use kreach_aws_auth::access::{NODE_GROUPS, NODES};
use kreach_aws_auth::flaws;
use kreach_aws_auth::principal::Key;

use super::evidence::Evidence;
use super::grants::Grants;
use super::{Access, Observed, Principal};

const NODE_USERNAMES: [&str; 3] =
    ["system:node:{{EC2PrivateDNSName}}", "system:node:{{SessionName}}", "system:node:{{SessionNameRaw}}"];

pub(super) struct Guards<'a> {
    evidence: &'a Evidence,
    caller: Option<&'a Principal>,
    before: Grants,
    /// The accounts that certainly exist: the cluster's, the caller's and the nodes'.
    home_accounts: BTreeSet<String>,
    /// The cluster's, if anything shows it.
    partition: Option<String>,
    /// Administrators that replaced another, and whose login is unverified.
    pub unproven: BTreeSet<Key>,
    /// Principals whose present access is a hand edit that the plan undoes.
    pub drifted: BTreeSet<Key>,
}

/// Why one principal's access must not change as planned.
#[derive(Debug)]
pub(super) struct Objection {
    pub principal: Principal,
    /// Names the invariant.
    pub code: &'static str,
    pub why: String,
}

impl<'a> Guards<'a> {
    pub(super) fn new(observed: &Observed, evidence: &'a Evidence, caller: Option<&'a Principal>) -> Self {
        let before = Grants::of(observed);
        let nodes = before.principals().filter(|role| before.access(role).is_some_and(|it| it.has_group(NODES)));
        let mut home_accounts: BTreeSet<_> = nodes.chain(caller).map(|principal| principal.account.clone()).collect();
        home_accounts.extend(observed.eks.as_ref().map(|eks| eks.account.clone()));
        let partition = observed.partition(caller);
        Self { evidence, caller, before, home_accounts, partition, unproven: BTreeSet::new(), drifted: BTreeSet::new() }
    }

    pub(super) fn before(&self) -> Grants {
        self.before.clone()
    }

    /// One principal can have several, and each is overridden on its own.
    pub(super) fn objections(&self, after: &Grants) -> Vec<Objection> {
        let mut objections = Vec::new();
        for principal in self.principals(after).values() {
            let was = self.before.access(principal);
            let will_be = after.access(principal);
            if was == will_be {
                continue;
            }
            let found = [
                ("nodes", self.cuts_off_nodes(principal, was.as_ref(), will_be.as_ref())),
                ("caller", self.shuts_out_caller(principal, was.as_ref(), will_be.as_ref())),
                ("uncovered", self.uncovers_more(principal, after)),
            ];
            let objection = |(code, why)| Some(Objection { principal: principal.clone(), code, why: why? });
            objections.extend(found.into_iter().filter_map(objection));
        }
        objections.extend(self.last_admins(after));
        objections
    }

    /// Everyone whose access can matter, including those whom only `mapAccounts` lets in.
    fn principals(&self, after: &Grants) -> BTreeMap<Key, Principal> {
        let caller = self.caller.map(|caller| Principal { session: None, ..caller.clone() });
        let bound = self.evidence.bindings.iter().flat_map(|bindings| bindings.principals());
        let named = after.principals().chain(self.before.principals()).cloned();
        named.chain(caller).chain(bound).map(|principal| (principal.key(), principal)).collect()
    }

    fn cuts_off_nodes(&self, role: &Principal, was: Option<&Access>, will_be: Option<&Access>) -> Option<String> {
        let was = was.filter(|was| was.has_group(NODES))?;
        let mut needed = was.clone();
        let has_usual_name = NODE_USERNAMES.contains(&was.username.as_str());
        // After a manual edit, protect only the access that a node needs. Otherwise an extra grant on a node's role, or
        // a typo in its username, could never be reverted.
        if self.drifted.contains(&role.key()) {
            needed.groups.retain(|group| NODE_GROUPS.contains(&group.as_str()));
            if !has_usual_name {
                return None;
            }
        }
        // Nodes cannot work with a broken username, so fixing it disconnects none.
        if let Some(will_be) = will_be.filter(|_| flaws::odd_name(&was.username).is_some()) {
            needed.username.clone_from(&will_be.username);
        }
        let is_kept = will_be.is_some_and(|will_be| keeps(will_be, &needed));
        (!is_kept).then(|| "this cuts off the nodes that use the role".to_owned())
    }

    fn shuts_out_caller(&self, named: &Principal, was: Option<&Access>, will_be: Option<&Access>) -> Option<String> {
        let caller = self.caller.filter(|caller| caller.key() == named.key())?;
        if will_be.is_some_and(|will_be| self.evidence.administrators(caller, will_be).is_some()) {
            return None;
        }
        match was {
            Some(was) if will_be.is_some_and(|will_be| keeps(will_be, was)) => None,
            Some(_) => Some("this takes away your own access".to_owned()),
            // Whoever created the cluster is an administrator only until a mapping says otherwise.
            None => Some("this replaces your own unlisted access with less".to_owned()),
        }
    }

    /// Removing an access entry brings back what aws-auth says, and removing that brings back `mapAccounts`.
    fn uncovers_more(&self, principal: &Principal, after: &Grants) -> Option<String> {
        let key = principal.key();
        let was = self.before.access(principal)?;
        let will_be = after.access(principal)?;
        let is_admin = |access| self.evidence.administrators(principal, access).is_some();
        if is_admin(&was) {
            None
        } else if self.before.has_entry(&key) && !after.has_entry(&key) {
            let gains = is_admin(&will_be) || will_be.groups.iter().any(|group| !was.has_group(group));
            gains.then(|| format!("without its access entry it gets more from aws-auth, {will_be}; remove that first"))
        } else {
            (!after.names(&key) && is_admin(&will_be))
                .then(|| "without its entry, mapAccounts makes it an administrator; remove its binding first".into())
        }
    }
}

/// Whether `will_be` keeps every permission that `was` gave.
fn keeps(will_be: &Access, was: &Access) -> bool {
    // Nothing is bound to an empty username.
    let username = if was.username.is_empty() { &will_be.username } else { &was.username };
    will_be.covers(&Access { username: username.clone(), ..was.clone() })
        && (was.needs_instance() || !will_be.needs_instance())
}
