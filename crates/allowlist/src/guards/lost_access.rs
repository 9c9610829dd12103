//! Who can connect before a plan and not after it, and whether that is the caller or another load balancer's users.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::line::{Action, Kind, Line};
use crate::observed::NodePath;
use crate::plan::{Plan, Refusal};
use crate::ranges::{self, Coverage};

/// The access that a plan takes away.
pub(crate) struct LostAccess<'a> {
    pub(super) plan: &'a Plan,
    /// Ranges that go, and that nothing covers afterwards.
    pub(super) ranges: Vec<IpNet>,
    pub(super) after: Coverage,
    /// Ranges that only a lease admits. A lease is enough for the caller, but not for the nodes.
    leased: Coverage,
}

impl<'a> LostAccess<'a> {
    /// The loss of those of `withdrawn` that the result does not admit. `None` if there are none, and so no guard needs
    /// to look.
    pub(crate) fn of(plan: &'a Plan, withdrawn: &BTreeSet<IpNet>) -> Option<Self> {
        let after: Coverage = plan.lasting_after().collect();
        let leased = plan.ranges(|line| line.kind == Kind::Lease).collect();
        let ranges: Vec<_> = withdrawn.iter().copied().filter(|range| !after.covers(range)).collect();
        (!ranges.is_empty()).then_some(Self { plan, ranges, after, leased })
    }

    pub(super) fn cuts_off(&self, range: &IpNet) -> bool {
        self.ranges.iter().any(|lost| lost.contains(range)) && !self.after.covers(range)
    }

    pub(crate) fn caller(&self, caller: Result<IpAddr, String>) -> Option<Refusal> {
        let why = match caller {
            Ok(address) if self.cuts_off(&address.into()) && !self.leased.covers(&address.into()) => {
                return Some(Refusal::guard(
                    format!("the plan cuts off the caller, {address}"),
                    "add that address to `from`",
                ));
            }
            Ok(address) => self.doubt_about(address)?,
            Err(why) => why,
        };
        let refusal = Refusal::guard(
            format!("cannot tell whether the plan cuts off the caller: {why}"),
            "give the address that it reaches the API from with --caller, or another --address-service",
        );
        Some(Refusal { is_doubt: true, ..refusal })
    }

    /// The warning for a caller whose lasting access gives way to a lease.
    pub(crate) fn caller_on_lease(&self, address: IpAddr) -> Option<String> {
        let is_its_lease = |line: &&Line| line.kind == Kind::Lease && line.source.range() == Some(address.into());
        let lease = self.plan.lines.iter().find(is_its_lease).filter(|_| self.cuts_off(&address.into()))?;
        Some(format!("the caller, {address}, loses access when its lease ends: it is {}", lease.why))
    }

    /// A reason to think that the port sees the caller under a different address, which the plan removes.
    fn doubt_about(&self, address: IpAddr) -> Option<String> {
        let caller = IpNet::from(address);
        let is_admitted = self.after.covers(&caller) || self.leased.covers(&caller);
        if address.is_ipv6() && !is_admitted && self.ranges.iter().any(|lost| lost.addr().is_ipv4()) {
            return Some(format!("{address} says nothing of its IPv4 address"));
        }
        if self.plan.observed.filters_private_endpoint && !ranges::is_private(&caller) {
            let lost = self.ranges.iter().find(|lost| ranges::has_private(lost))?;
            return Some(format!("the list filters the private endpoint too, which it may reach from within {lost}"));
        }
        let private = self.ranges.iter().find(|lost| ranges::is_private(lost))?;
        (self.plan.observed.node_path == NodePath::Inside && !ranges::is_private(&caller))
            .then(|| format!("the load balancer is internal, so it may come from {private} rather than {address}"))
    }

    /// `exclusive` was asked of one load balancer, but would take away what others made for those that share its group.
    pub(crate) fn other_balancers(&self) -> Option<Refusal> {
        let balancers = &self.plan.observed.balancers;
        let mut evicted = self.plan.ranges(|line| line.action == Action::Remove && line.kind == Kind::Foreign);
        let range = evicted.find(|range| self.ranges.contains(range))?;
        (balancers.is_one_meant && !balancers.sharing.is_empty()).then(|| {
            let others = balancers.sharing.join(" and ");
            Refusal::guard(
                format!("removing {range} also closes the load balancer {others}, which shares the group"),
                "give the API's load balancer a group of its own, or target the `securityGroup` alone to mean them all",
            )
        })
    }
}
