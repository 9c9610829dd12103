//! Removals that lock nobody out as far as kreach can tell, but that someone should see first. On the command line the
//! plan is shown; the operator holds them.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::plan::{Plan, Refusal};
use crate::ranges::Coverage;

/// Losing this many ranges at once is a mass removal if fewer remain. Losing `MANY` always is. Replacing the NAT
/// gateway of every zone therefore does not count as one.
const SEVERAL: usize = 3;
const MANY: usize = 10;

/// `withdrawn` is what the plan of the allowlist `list` takes away, and nobody has confirmed.
pub(crate) fn unattended(plan: &Plan, withdrawn: &BTreeSet<IpNet>, list: &str) -> Vec<Refusal> {
    mass_removal(plan, withdrawn).into_iter().chain(eviction(plan, withdrawn, list)).collect()
}

fn mass_removal(plan: &Plan, withdrawn: &BTreeSet<IpNet>) -> Option<Refusal> {
    let after: Coverage = plan.lasting_after().collect();
    let lost = withdrawn.iter().filter(|range| !after.covers(range)).count();
    let kept = plan.lasting_after().collect::<BTreeSet<_>>().len();
    (lost >= MANY || (lost >= SEVERAL && lost > kept)).then(|| {
        Refusal::guard(format!("the plan removes {lost} ranges at once, and keeps {kept}"), "put them back in `from`")
    })
}

/// Holds the removal of entries whose allowlist object is gone. An uninstall deletes objects one at a time, and a
/// remaining exclusive one must not remove the entries of those deleted first.
fn eviction(plan: &Plan, withdrawn: &BTreeSet<IpNet>, list: &str) -> Option<Refusal> {
    let mut makers = BTreeSet::new();
    let mut only = Vec::new();
    for line in plan.changes().filter(|line| line.source.range().is_some_and(|range| withdrawn.contains(&range))) {
        for name in line.claims.iter().filter_map(|claim| claim.list_name()).filter(|name| *name != list) {
            makers.insert(format!("`{name}`"));
            only.push(line.source.clone());
        }
    }
    let makers = Vec::from_iter(makers).join(" and ");
    let message = format!("the plan removes the entries of the allowlist {makers}, which has no object here");
    (!only.is_empty()).then(|| Refusal { only, ..Refusal::guard(message, "add those ranges to `from`") })
}
