//! What must happen to each range and why, and what stands against that.

use std::collections::BTreeSet;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::goal::{Goal, lines};
use super::line::{Action, Kind, Line};
use super::observed::{Observed, Peer, Permanence, SideDoor};
use super::ranges::Coverage;

/// Why a plan must not be applied.
#[derive(Debug, Clone, Serialize)]
pub struct Refusal {
    pub message: String,
    pub hint: String,
    /// A lock-out guard, which `--force` overrides. The others are things that the target cannot do.
    pub forcible: bool,
    /// The only removals that it objects to; empty for all of them.
    #[serde(skip)]
    pub(super) only: Vec<Peer>,
    /// The guard could not read what it needed, so the fix is to give it that access.
    #[serde(skip)]
    pub(super) is_doubt: bool,
}

impl Refusal {
    pub(super) fn impossible(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into(), forcible: false, only: Vec::new(), is_doubt: false }
    }

    pub(super) fn guard(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { forcible: true, ..Self::impossible(message, hint) }
    }
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub target: String,
    pub port: u16,
    pub lines: Vec<Line>,
    pub side_doors: Vec<SideDoor>,
    pub warnings: Vec<String>,
    pub refusals: Vec<Refusal>,
    /// Names the removals that a guard refused. Confirming it lets those through, and no others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Whether the port admits everyone once the plan is applied.
    pub admits_everyone: bool,
    #[serde(skip)]
    pub(super) observed: Observed,
}

impl Plan {
    pub(super) fn new(observed: Observed, goal: &Goal, now: Timestamp) -> Self {
        let is_listed = |door: &SideDoor| observed.entries.iter().any(|entry| entry.peer == door.source);
        let doors =
            observed.side_doors.iter().filter(|door| door.permanence != Permanence::Supplied || !is_listed(door));
        let mut plan = Self {
            target: observed.title.clone(),
            port: observed.port,
            lines: lines(&observed, goal, now),
            side_doors: doors.cloned().collect(),
            warnings: observed.warnings.clone(),
            refusals: Vec::new(),
            digest: None,
            admits_everyone: false,
            observed,
        };
        let doors: Coverage = plan.observed.doors(&[Permanence::Lasting, Permanence::Supplied]).collect();
        for line in &mut plan.lines {
            line.has_side_door = line.source.range().is_some_and(|range| doors.covers(&range));
        }
        // A write makes the provider reconcile and drop its temporary rules. Without one they may stay indefinitely.
        let lingering: &[_] =
            if plan.has_changes() { &[Permanence::Uncertain] } else { &[Permanence::Uncertain, Permanence::Passing] };
        let admitted: Coverage = plan.lasting_after().chain(plan.observed.doors(lingering)).collect();
        plan.admits_everyone = admitted.admits_everyone();
        plan
    }

    pub fn changes(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| line.action != Action::Keep)
    }

    pub fn has_changes(&self) -> bool {
        self.changes().next().is_some()
    }

    /// The hints of its refusals, each once.
    pub fn ways_through(&self) -> String {
        let mut seen = BTreeSet::new();
        let hints = self.refusals.iter().map(|refusal| refusal.hint.as_str()).filter(|hint| seen.insert(*hint));
        hints.collect::<Vec<_>>().join("; and ")
    }

    /// Whether a refusal stands against this line.
    pub(super) fn holds(&self, line: &Line) -> bool {
        let objects = |refusal: &Refusal| refusal.only.is_empty() || refusal.only.contains(&line.source);
        line.withdraws() && self.refusals.iter().any(objects)
    }

    /// The ranges that the plan takes away, whether or not something else still admits them.
    pub(super) fn withdrawn(&self) -> BTreeSet<IpNet> {
        let passing = self.observed.doors(&[Permanence::Passing]).filter(|_| self.has_changes());
        self.ranges(Line::withdraws).chain(passing).collect()
    }

    /// Names the load balancers that a change reaches by way of their shared group.
    pub(super) fn shared_group_warning(&self) -> Option<String> {
        let sharing = &self.observed.balancers.sharing;
        (self.has_changes() && !sharing.is_empty())
            .then(|| format!("the group is shared, so this also changes who reaches {}", sharing.join(" and ")))
    }

    /// Everything that admits the port before the plan is applied.
    pub(super) fn admitted_now(&self) -> impl Iterator<Item = IpNet> {
        self.ranges(|line| line.handle.is_some()).chain(self.side_doors.iter().filter_map(|door| door.source.range()))
    }

    pub fn admits_everyone_now(&self) -> bool {
        self.admitted_now().collect::<Coverage>().admits_everyone()
    }

    pub(super) fn ranges(&self, chosen: impl Fn(&Line) -> bool) -> impl Iterator<Item = IpNet> {
        self.lines.iter().filter(move |line| chosen(line)).filter_map(|line| line.source.range())
    }

    /// What can be counted on to admit the port once the plan is applied, and the leases have ended.
    pub(super) fn lasting_after(&self) -> impl Iterator<Item = IpNet> {
        let listed = self.ranges(|line| line.is_listed_after() && line.kind != Kind::Lease);
        listed.chain(self.observed.doors(&[Permanence::Lasting, Permanence::Supplied]))
    }
}
