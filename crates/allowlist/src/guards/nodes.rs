//! Every node that could connect before a plan still can. kreach cannot see the nodes, so where nothing says where they
//! come from, any loss may be theirs.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::lost_access::LostAccess;
use crate::claim::Claim;
use crate::line::{Action, Line};
use crate::observed::{NodePath, Observed, Peer};
use crate::plan::{Plan, Refusal};
use crate::ranges::{self, Coverage};

/// Where the cluster's nodes may come from.
#[derive(Debug, Clone, Default)]
pub(crate) struct Nodes {
    /// The addresses of the network's NAT gateways, each with its gateway.
    pub gateways: Vec<(IpNet, String)>,
    /// The network's own ranges.
    pub inside: Vec<IpNet>,
    /// The ranges of the sources marked `nodes: true`.
    pub declared: Vec<IpNet>,
    /// The IDs of the sources that the allowlist still has. An address that one of them no longer gives is unused.
    pub sources: Vec<String>,
}

impl Nodes {
    /// Whether any node comes to this port.
    pub(crate) fn come_to(observed: &Observed) -> bool {
        observed.node_path != NodePath::Elsewhere || observed.has_hybrid_nodes
    }

    /// Refuses to remove a range that is marked `nodes: true`, in the allowlist or in the claim of a source that has
    /// since been deleted. A wider rule that admits the range does not help: it has no mark, so nothing would guard its
    /// later removal.
    pub(crate) fn marked(&self, plan: &Plan, withdrawn: &BTreeSet<IpNet>) -> Vec<Refusal> {
        let stays = |range: &&IpNet| !withdrawn.contains(range);
        let still_marked: Coverage = self.declared.iter().filter(stays).copied().collect();
        let is_deleted = |source: &str| self.sources.iter().all(|kept| kept != source);
        let was_marked = |line: &Line| line.claims.iter().filter_map(Claim::nodes_source).any(is_deleted);
        let marked: BTreeSet<_> = plan.ranges(was_marked).chain(self.declared.iter().copied()).collect();
        let removed: BTreeSet<_> = plan.ranges(|line| line.action == Action::Remove).collect();
        let refusal = |range| {
            let verb = if removed.contains(range) { "removes" } else { "stops guarding" };
            Refusal::guard(
                format!("the plan {verb} the entry of the cluster's nodes, {range}, which was marked `nodes: true`"),
                "keep that source, or mark a wider one in its place; if the nodes have left it, first apply it without `nodes: true`",
            )
        };
        marked.intersection(withdrawn).filter(|range| !still_marked.covers(range)).map(refusal).collect()
    }

    /// Adds the entries that another allowlist on the same target keeps for the nodes.
    pub(crate) fn add_marked_by_others(&mut self, plan: &Plan, list: &str) {
        let stays = |range: &IpNet| plan.lasting_after().any(|listed| listed == *range);
        let is_others = |claim: &Claim| claim.nodes_source().is_some() && claim.list_name() != Some(list);
        let marked = plan.observed.entries.iter().filter(|entry| entry.claims.iter().any(is_others));
        self.declared.extend(marked.filter_map(|entry| entry.peer.range()).filter(stays));
    }

    /// The refusals for the addresses of NAT gateways that `is_cut_off`.
    pub(crate) fn behind_gateways(&self, is_cut_off: impl Fn(&IpNet) -> bool, hint: &str) -> Vec<Refusal> {
        let refusal = |(address, gateway): &(IpNet, String)| {
            let message = format!("the plan cuts off the cluster's nodes, which leave through {gateway} as {address}");
            Refusal::guard(message, hint)
        };
        self.gateways.iter().filter(|(address, _)| is_cut_off(address)).map(refusal).collect()
    }
}

impl LostAccess<'_> {
    pub(crate) fn nodes(&self, nodes: &Nodes) -> Vec<Refusal> {
        let path = self.plan.observed.node_path;
        let is_vouched_for = |range: &IpNet| self.declared(nodes).iter().any(|other| is_same_family(other, range));
        let unvouched = self.inner(nodes).into_iter().filter(|range| !is_vouched_for(range));
        let mut refusals: Vec<_> = unvouched.map(|range| inner_refusal(&range)).collect();
        if matches!(path, NodePath::ThroughNat | NodePath::Either) {
            refusals.extend(nodes.behind_gateways(|address| self.cuts_off(address), "add `- ownNAT: {}` to `from`"));
            refusals.extend(self.without_nat(nodes).filter(|_| refusals.is_empty()));
        }
        refusals.extend(self.hybrid(nodes).filter(|_| refusals.is_empty()));
        refusals
    }

    fn without_nat(&self, nodes: &Nodes) -> Option<Refusal> {
        let observed = &self.plan.observed;
        let admits_network = !nodes.inside.is_empty() && nodes.inside.iter().all(|range| self.after.covers(range));
        let doors = observed.side_doors.iter().map(|door| &door.source);
        let mut peers = observed.entries.iter().map(|entry| &entry.peer).chain(doors);
        let admits_a_group = peers.any(|peer| matches!(peer, Peer::Group(_)));
        let closes = self.ranges.iter().copied().collect::<Coverage>().admits_everyone();
        let are_safe = if observed.balancers.are_public {
            self.ranges.iter().all(ranges::is_private)
        } else {
            admits_network || (admits_a_group && !closes)
        };
        (nodes.gateways.is_empty() && nodes.declared.is_empty() && !are_safe).then(|| {
            Refusal::guard(
                "the plan may cut off the cluster's nodes: their network has no NAT gateway, so their address is unknown",
                "mark the source that they come from with `nodes: true`, or on EKS turn on the private endpoint",
            )
        })
    }

    fn hybrid(&self, nodes: &Nodes) -> Option<Refusal> {
        let is_own_nat = |range: &IpNet| nodes.gateways.iter().any(|(address, _)| address == range);
        (self.plan.observed.has_hybrid_nodes && nodes.declared.iter().all(is_own_nat)).then(|| {
            Refusal::guard(
                "the plan may cut off the cluster's nodes: its hybrid nodes use the public endpoint, from addresses \
                 that EKS does not know",
                "mark the source that they come from with `nodes: true`",
            )
        })
    }

    /// The removed ranges that lie in the nodes' own network.
    fn inner(&self, nodes: &Nodes) -> Vec<IpNet> {
        let observed = &self.plan.observed;
        let is_seen = |range: &IpNet| match observed.node_path {
            NodePath::Elsewhere => false,
            // IPv6 has no NAT, so even a public load balancer sees the nodes' own addresses.
            _ if range.addr().is_ipv6() => !observed.balancers.are_ipv4_only,
            path => path != NodePath::ThroughNat,
        };
        let inside: Coverage = nodes.inside.iter().copied().collect();
        let is_guarded = |range: &IpNet| observed.node_path != NodePath::Elsewhere && inside.covers(range);
        let mut lost: Vec<_> = self.ranges.iter().copied().filter(is_guarded).collect();
        let uncovered = nodes.inside.iter().filter(|range| self.cuts_off(range) && !self.ranges.contains(range));
        lost.extend(uncovered.filter(|range| is_seen(range)));
        lost
    }

    /// The declared sources that the port could see the nodes come from. An internal load balancer sees no NAT address.
    fn declared(&self, nodes: &Nodes) -> Vec<IpNet> {
        let inside: Coverage = nodes.inside.iter().copied().collect();
        let is_internal = self.plan.observed.node_path == NodePath::Inside;
        let is_seen = |range: &IpNet| !is_internal || ranges::is_private(range) || inside.overlaps(range);
        nodes.declared.iter().copied().filter(is_seen).collect()
    }

    /// The assumption about the nodes that the guard made, in words.
    pub(crate) fn assumption(&self, nodes: &Nodes) -> String {
        let declared = self.declared(nodes);
        let found = match self.plan.observed.node_path {
            NodePath::Inside if declared.is_empty() => listed(&nodes.inside),
            NodePath::Inside | NodePath::Elsewhere => listed(&declared),
            _ => listed(nodes.gateways.iter().map(|(address, _)| address).chain(&declared)),
        };
        if found.is_empty() {
            return "assuming that the nodes use no range that goes: no NAT gateway or source says where they are"
                .into();
        }
        let inner = self.inner(nodes);
        let is_let_go = !declared.is_empty() && !inner.is_empty();
        let not = if is_let_go { format!(", and not from {}, which goes", listed(&inner)) } else { String::new() };
        format!("assuming that the nodes come from {found}{not}; add any other way out as a source with `nodes: true`")
    }
}

fn listed<'a>(ranges: impl IntoIterator<Item = &'a IpNet>) -> String {
    ranges.into_iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ")
}

fn is_same_family(one: &IpNet, other: &IpNet) -> bool {
    one.addr().is_ipv4() == other.addr().is_ipv4()
}

fn inner_refusal(range: &IpNet) -> Refusal {
    Refusal::guard(
        format!("the plan cuts off {range}, which is inside the network of the cluster's nodes"),
        "add that range to `from`, or mark with `nodes: true` the source that this port sees the nodes come from",
    )
}
