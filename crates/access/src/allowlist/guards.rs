//! Reasons to refuse a plan: what the target cannot take, and whom the plan would lock out.

use std::net::IpAddr;

use ipnet::IpNet;

use super::observed::{NodePath, Standing};
use super::plan::{Action, Kind, Line, Plan, Refusal};
use super::ranges::{self, Coverage};

/// Where the cluster's nodes may come from.
#[derive(Debug, Clone, Default)]
pub(super) struct Nodes {
    /// The addresses of the network's NAT gateways, each with its gateway.
    pub gateways: Vec<(IpNet, String)>,
    /// The network's own ranges.
    pub inside: Vec<IpNet>,
    /// The sources marked `nodes: true`.
    pub declared: Vec<IpNet>,
}

fn impossible(message: impl Into<String>, hint: &str) -> Refusal {
    Refusal { message: message.into(), hint: hint.to_owned(), forcible: false }
}

fn lock_out(message: impl Into<String>, hint: &str) -> Refusal {
    Refusal { forcible: true, ..impossible(message, hint) }
}

/// What the target would refuse half-way, or would take to mean something else.
pub(super) fn limits(plan: &Plan) -> Vec<Refusal> {
    let observed = &plan.observed;
    if let Some(failure) = &observed.read_only {
        return vec![impossible(&failure.message, failure.hint.as_deref().unwrap_or_default())];
    }
    let mut refusals = Vec::new();
    for range in plan.ranges(|line| line.action == Action::Add) {
        if range.addr().is_ipv6() && !observed.takes_ipv6 {
            refusals.push(impossible(format!("{} takes no IPv6 range, such as {range}", plan.target), "use IPv4"));
        } else if observed.refuses_private_ranges && ranges::is_private(&range) {
            let hint = "a public endpoint sees only public addresses; list the one that this range leaves through";
            refusals.push(impossible(format!("{} takes no private range, such as {range}", plan.target), hint));
        }
    }
    if observed.empty_is_open && plan.has_changes() && !plan.lines.iter().any(Line::is_listed_after) {
        refusals.push(impossible("the list would be empty, which admits everyone", "add a source"));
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
        (added > 0 && needed > quota.limit).then(|| impossible(message, quota.hint))
    })
}

/// The access that a plan takes away.
pub(super) struct Loss {
    /// Ranges that go, and that nothing covers afterwards.
    ranges: Vec<IpNet>,
    after: Coverage,
    /// Good enough for the caller, but not for the nodes.
    leased: Coverage,
    node_path: NodePath,
}

impl Loss {
    /// `None` if nobody loses anything, and so no guard needs to look.
    pub(super) fn of(plan: &Plan) -> Option<Self> {
        let after: Coverage = plan.lasting_after().collect();
        let leased = plan.ranges(|line| line.kind == Kind::Lease).collect();
        let removed = plan.ranges(Line::withdraws);
        let passing = plan.observed.doors(&[Standing::Passing]).filter(|_| plan.has_changes());
        let ranges: Vec<_> = removed.chain(passing).filter(|range| !after.covers(range)).collect();
        (!ranges.is_empty()).then_some(Self { ranges, after, leased, node_path: plan.observed.node_path })
    }

    fn cuts_off(&self, range: &IpNet) -> bool {
        self.ranges.iter().any(|lost| lost.contains(range)) && !self.after.covers(range)
    }

    pub(super) fn caller(&self, caller: Result<IpAddr, String>) -> Option<Refusal> {
        let why = match caller {
            Ok(address) if self.cuts_off(&address.into()) && !self.leased.covers(&address.into()) => {
                return Some(lock_out(
                    format!("the plan cuts off the caller, {address}"),
                    "add that address to `from`",
                ));
            }
            Ok(address) => self.doubt_about(address)?,
            Err(why) => why,
        };
        Some(lock_out(
            format!("cannot tell whether the plan cuts off the caller: {why}"),
            "give the address that it reaches the API from with --caller, or another --address-service",
        ))
    }

    /// Why the port may know the caller by another address than this one, and one that goes.
    fn doubt_about(&self, address: IpAddr) -> Option<String> {
        let caller = IpNet::from(address);
        let is_admitted = self.after.covers(&caller) || self.leased.covers(&caller);
        if address.is_ipv6() && !is_admitted && self.ranges.iter().any(|lost| lost.addr().is_ipv4()) {
            return Some(format!("{address} says nothing of its IPv4 address"));
        }
        let private = self.ranges.iter().find(|lost| ranges::is_private(lost))?;
        (self.node_path == NodePath::Inside && !ranges::is_private(&caller))
            .then(|| format!("the load balancer is internal, so it may come from {private} rather than {address}"))
    }

    /// What goes, of the nodes' own network.
    fn inner(&self, nodes: &Nodes) -> Vec<IpNet> {
        let inside: Coverage = nodes.inside.iter().copied().collect();
        let mut lost: Vec<_> = self.ranges.iter().copied().filter(|range| inside.covers(range)).collect();
        if matches!(self.node_path, NodePath::Inside | NodePath::Either) {
            lost.extend(nodes.inside.iter().filter(|range| self.cuts_off(range) && !self.ranges.contains(range)));
        }
        lost
    }

    /// The declared sources that the port could see the nodes come from. An internal load balancer sees no NAT address.
    fn declared(&self, nodes: &Nodes) -> Vec<IpNet> {
        let inside: Coverage = nodes.inside.iter().copied().collect();
        let is_seen =
            |range: &IpNet| self.node_path != NodePath::Inside || ranges::is_private(range) || inside.overlaps(range);
        nodes.declared.iter().copied().filter(is_seen).collect()
    }

    pub(super) fn nodes(&self, nodes: &Nodes) -> Vec<Refusal> {
        let is_declared = !self.declared(nodes).is_empty();
        let mut refusals: Vec<_> = self.inner(nodes).iter().filter(|_| !is_declared).map(inner_refusal).collect();
        if self.node_path == NodePath::Inside {
            return refusals;
        }
        for (address, gateway) in nodes.gateways.iter().filter(|(address, _)| self.cuts_off(address)) {
            let message = format!("the plan cuts off the cluster's nodes, which leave through {gateway} as {address}");
            refusals.push(lock_out(message, "add `- ownNAT: {}` to `from`"));
        }
        let closes = self.ranges.iter().copied().collect::<Coverage>().admits_everyone();
        let admitted_inside = !nodes.inside.is_empty() && nodes.inside.iter().all(|range| self.after.covers(range));
        if closes && nodes.gateways.is_empty() && nodes.declared.is_empty() && !admitted_inside {
            refusals.push(lock_out(
                "the plan may cut off the cluster's nodes: their network has no NAT gateway, so their address is unknown",
                "mark the source that they come from with `nodes: true`, or on EKS turn on the private endpoint",
            ));
        }
        refusals
    }

    /// What the guard took for granted, as it cannot see the nodes themselves.
    pub(super) fn assumption(&self, nodes: &Nodes) -> String {
        let list =
            |ranges: &mut dyn Iterator<Item = &IpNet>| ranges.map(IpNet::to_string).collect::<Vec<_>>().join(", ");
        let (declared, inner) = (self.declared(nodes), self.inner(nodes));
        let found = match self.node_path {
            NodePath::Inside if declared.is_empty() => list(&mut nodes.inside.iter()),
            NodePath::Inside => list(&mut declared.iter()),
            _ => list(&mut nodes.gateways.iter().map(|(address, _)| address).chain(&nodes.declared)),
        };
        if found.is_empty() {
            return "assuming that the nodes use no range that goes: their network has no NAT gateway".to_owned();
        }
        let is_let_go = !declared.is_empty() && !inner.is_empty();
        let not =
            if is_let_go { format!(", and not from {}, which goes", list(&mut inner.iter())) } else { String::new() };
        format!("assuming that the nodes come from {found}{not}; add any other way out as a source with `nodes: true`")
    }
}

fn inner_refusal(range: &IpNet) -> Refusal {
    lock_out(
        format!("the plan cuts off {range}, which is inside the network of the cluster's nodes"),
        "add that range to `from`, or mark with `nodes: true` the source that this port sees the nodes come from",
    )
}
