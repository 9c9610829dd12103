//! Refuses changes that lock someone out: the caller, the last administrator, or nodes.
//!
//! They judge what principals can do before and after, with access entries overriding aws-auth, and not the edits.

use super::access::{Logins, NODE_GROUPS, NODES};
use super::plan::Admins;
use super::{Access, Backend, Change, Observed, Principal, Reason, Refusal};

const NODE_USERNAMES: [&str; 3] =
    ["system:node:{{EC2PrivateDNSName}}", "system:node:{{SessionName}}", "system:node:{{SessionNameRaw}}"];

pub(super) struct Guards<'a> {
    pub observed: &'a Observed,
    pub backend: Backend,
    pub caller: Option<&'a Principal>,
}

impl Guards<'_> {
    pub(super) fn refusals(&self, changes: &[Change]) -> Vec<Refusal> {
        let (before, after) = (self.logins_after(&[]), self.logins_after(changes));
        let no_admin_is_left = !after.values().any(Access::is_admin);
        let refusal = |change: &Change| {
            let key = change.key();
            let is_caller = self.caller.is_some_and(|caller| caller.key() == key);
            let (before, after) = (before.get(&key), after.get(&key));
            let stays_admin = after.is_some_and(Access::is_admin);
            let loses = |before: &Access| !after.is_some_and(|after| after.covers(before));
            let why = match before {
                Some(before) if needed_by_nodes(before, change.repairs_drift).is_some_and(|needed| loses(&needed)) => {
                    "this cuts off the nodes that use the role"
                }
                Some(before) if is_caller && loses(before) && !stays_admin => "this takes away your own access",
                // Otherwise anyone who raised their own entry by hand would be protected as the last administrator.
                Some(before) if before.is_admin() && no_admin_is_left && !change.repairs_drift => {
                    "this leaves no administrator"
                }
                // Whoever created the cluster is an administrator only until a mapping says otherwise.
                None if is_caller && after.is_some() && !stays_admin => {
                    "this replaces your own unlisted access with less"
                }
                _ => return None,
            };
            Some(change.refused(Reason::Guarded, why))
        };
        changes.iter().filter(|change| !change.forced).filter_map(refusal).collect()
    }

    pub(super) fn admins(&self, changes: &[Change]) -> Admins {
        let admins = |changes| {
            self.logins_after(changes).into_iter().filter(|(_, access)| access.is_admin()).map(|(key, _)| key).collect()
        };
        Admins { before: admins(&[]), after: admins(changes) }
    }

    fn logins_after(&self, changes: &[Change]) -> Logins {
        let mut logins = self.observed.aws_auth.logins();
        let mut entries: Logins =
            self.observed.entries().map(|(key, entry)| (key.clone(), entry.access.clone())).collect();
        let changed = if self.backend == Backend::AwsAuth { &mut logins } else { &mut entries };
        for change in changes {
            match &change.after {
                Some(access) => changed.insert(change.key(), access.clone()),
                None => changed.remove(&change.key()),
            };
        }
        logins.extend(entries);
        logins
    }
}

/// The part of `access` that nodes may depend on. After a hand edit that is only what makes a node a node, or a grant
/// added to a node's role, or a slip in its username, could never be undone.
fn needed_by_nodes(access: &Access, has_drifted: bool) -> Option<Access> {
    let mut needed = access.has_group(NODES).then(|| access.clone())?;
    if has_drifted {
        needed.groups.retain(|group| NODE_GROUPS.contains(&group.as_str()));
    }
    (!has_drifted || NODE_USERNAMES.contains(&access.username.as_str())).then_some(needed)
}
