//! What the target cannot take. Nothing overrides these.

use ipnet::IpNet;

use crate::line::{Action, Line};
use crate::plan::{Plan, Refusal};
use crate::ranges;

/// What the target would refuse half-way, or would take to mean something else.
pub(crate) fn limits(plan: &Plan) -> Vec<Refusal> {
    let observed = &plan.observed;
    if let Some(failure) = &observed.read_only {
        return vec![Refusal::impossible(&failure.message, failure.hint.as_deref().unwrap_or_default())];
    }
    let mut refusals = Vec::new();
    for range in plan.ranges(|line| line.action == Action::Add) {
        if range.addr().is_ipv6() && !observed.takes_ipv6 {
            refusals
                .push(Refusal::impossible(format!("{} takes no IPv6 range, such as {range}", plan.target), "use IPv4"));
        } else if observed.refuses_private_ranges && ranges::is_private(&range) {
            let hint = "a public endpoint sees only public addresses; list the one that this range leaves through";
            refusals
                .push(Refusal::impossible(format!("{} takes no private range, such as {range}", plan.target), hint));
        }
    }
    if observed.empty_is_open && plan.has_changes() && !plan.lines.iter().any(Line::is_listed_after) {
        let hint = "list another range first; on EKS and GKE, you can turn the public endpoint off instead";
        refusals.push(Refusal::impossible("the list would be empty, which admits everyone", hint));
    }
    refusals.extend(over_quota(plan));
    refusals
}

fn over_quota(plan: &Plan) -> Option<Refusal> {
    let quota = plan.observed.quota.as_ref()?;
    let pools: &[&[usize]] = if quota.per_family { &[&[0], &[1]] } else { &[&[0, 1]] };
    pools.iter().find_map(|families| {
        let in_pool = |range: &IpNet| families.contains(&usize::from(range.addr().is_ipv6()));
        let added = plan.ranges(|line| line.action == Action::Add).filter(in_pool).count();
        let freed = plan.ranges(|line| line.action == Action::Remove && (line.sweep || plan.observed.atomic));
        let used: usize = families.iter().map(|family| quota.used[*family]).sum();
        let needed = (used + added).saturating_sub(freed.filter(in_pool).count());
        let order = if plan.observed.atomic { "" } else { " (entries are added before any is removed)" };
        let message = format!("the plan needs room for {needed} entries{order}, but the quota is {}", quota.limit);
        (added > 0 && needed > quota.limit).then(|| Refusal::impossible(message, quota.hint))
    })
}
