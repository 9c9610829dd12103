//! What one object must leave to the others.

use ipnet::IpNet;
use kube::ResourceExt;

use super::SharedState;
use crate::claim::Claim;
use crate::{Allowlist, ranges};

impl SharedState<'_> {
    pub(super) fn companions(&self, list: &Allowlist) -> Vec<String> {
        self.loops.borrow().keys().filter(|name| **name != list.name_any()).cloned().collect()
    }

    /// The ranges that other objects list for the same target, each with the claim that it would put on a rule that
    /// someone else made. One that is new or paused has not put it there.
    pub(super) fn borrowed_by_companions(&self, list: &Allowlist) -> Vec<(IpNet, Claim)> {
        let mut borrowed = Vec::new();
        for (name, other) in self.loops.borrow().iter().filter(|(name, _)| **name != list.name_any()) {
            let ports_differ = other.spec.port.zip(list.spec.port).is_some_and(|(theirs, ours)| theirs != ours);
            if other.spec.target == list.spec.target && !ports_differ {
                let listed = other.spec.from.iter().filter_map(|source| ranges::parse(source.cidr.as_ref()?));
                let claim = Claim::List { name: name.clone(), nodes: None, is_borrowed: true };
                borrowed.extend(listed.map(|range| (range.trunc(), claim.clone())));
            }
        }
        borrowed
    }
}
