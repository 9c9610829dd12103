//! Grants that no mapping lists and no owner holds. kreach never removes them, so it must say that they are there.

use std::collections::BTreeSet;

use kreach_aws_auth::Ledger;
use kreach_aws_auth::principal::Key;
use serde::Serialize;

use super::evidence::Evidence;
use super::{Access, Backend, Observed, Principal, entries};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unlisted {
    pub arn: String,
    pub backend: Backend,
    #[serde(flatten)]
    pub access: Access,
    pub administrator: bool,
}

/// Those of `backend`, and the administrators of the other. Node roles and AWS's own roles are left out.
pub(super) fn find(
    observed: &Observed,
    evidence: &Evidence,
    backend: Backend,
    listed: &BTreeSet<Key>,
) -> Vec<Unlisted> {
    let ledger = Ledger::read(&observed.config_map).unwrap_or_default();
    let is_listed = |held_in: Backend, key: &Key| held_in == backend && listed.contains(key);
    let mut found = Vec::new();
    let mut consider = |held_in: Backend, principal: &Principal, access: &Access| {
        let administrator = access.is_admin() || evidence.administrators(principal, access).is_some();
        if !is_listed(held_in, &principal.key()) && (administrator || (held_in == backend && !access.is_node())) {
            found.push(Unlisted {
                arn: principal.to_string(),
                backend: held_in,
                access: access.clone(),
                administrator,
            });
        }
    };
    for (principal, entry) in observed.aws_auth.live() {
        if !ledger.owners.contains_key(&principal.key()) && observed.entry(&principal.key()).is_none() {
            consider(Backend::AwsAuth, &principal, &entry.access);
        }
    }
    for (_, entry) in observed.entries() {
        if entry.owner.is_none() && entries::refuse_service_linked(&entry.principal_arn).is_ok() {
            consider(Backend::AccessEntries, &entry.principal, &entry.access);
        }
    }
    found
}

impl std::fmt::Display for Unlisted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { arn, backend, access, administrator } = self;
        write!(f, "{arn} with {access}{}, in {backend}", if *administrator { ", an administrator" } else { "" })
    }
}
