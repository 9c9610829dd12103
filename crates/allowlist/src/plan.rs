//! What must happen to each range and why, and what stands against that.

use std::collections::BTreeSet;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::claim::{Claim, Ledger};
use super::goal::{Goal, lines};
use super::observed::{Observed, Peer, Permanence, SideDoor};
use super::ranges::Coverage;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Keep,
    Add,
    Remove,
    /// Put a claim on an entry that is there already.
    Mark,
    /// Take a claim away, and leave access as it is.
    Unmark,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Declared,
    Nat,
    Lease,
    Foreign,
    Stale,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Add => "add",
            Self::Remove => "remove",
            Self::Mark => "mark",
            Self::Unmark => "unmark",
        }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Declared => "declared",
            Self::Nat => "NAT",
            Self::Lease => "lease",
            Self::Foreign => "foreign",
            Self::Stale => "stale",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Line {
    pub action: Action,
    pub source: Peer,
    pub kind: Kind,
    pub why: String,
    /// The claims to put or to take away.
    #[serde(skip)]
    pub(super) claims: Vec<Claim>,
    /// `None` while there is no entry.
    #[serde(skip)]
    pub(super) handle: Option<String>,
    /// A lease that has run out and that nothing wanted overlaps: it goes first, and no guard holds it.
    #[serde(skip)]
    pub(super) sweep: bool,
    /// The entry loses its last claim that says that the nodes come from it.
    #[serde(skip)]
    pub(super) forgets_nodes: bool,
    #[serde(skip)]
    pub(super) has_side_door: bool,
}

impl Line {
    pub(super) fn new(action: Action, source: Peer, kind: Kind, why: String, claims: Vec<Claim>) -> Self {
        Self {
            action,
            source,
            kind,
            why,
            claims,
            handle: None,
            sweep: false,
            forgets_nodes: false,
            has_side_door: false,
        }
    }

    /// Whether a side door admits the whole source, so that removing the entry shuts nobody out.
    pub fn has_side_door(&self) -> bool {
        self.has_side_door
    }

    pub(super) fn is_listed_after(&self) -> bool {
        self.action == Action::Add || (self.handle.is_some() && self.action != Action::Remove)
    }

    /// Whether the entry loses its last lasting claim, and so goes when its leases have ended.
    pub fn is_left_to_a_lease(&self) -> bool {
        let is_list = |claim: &Claim| claim.list_name().is_some();
        self.action == Action::Unmark && self.kind == Kind::Lease && self.claims.iter().any(is_list)
    }

    /// Whether it takes access away: at once, by leaving an entry to a lease, or by forgetting that the nodes need it.
    pub(super) fn withdraws(&self) -> bool {
        match self.action {
            Action::Remove => !self.sweep,
            Action::Unmark => self.is_left_to_a_lease() || self.forgets_nodes,
            _ => false,
        }
    }
}

impl Ledger {
    pub(super) fn record(&mut self, line: &Line) {
        let Some(range) = line.source.range() else { return };
        for claim in &line.claims {
            match line.action {
                Action::Add | Action::Mark => self.put(range, claim),
                Action::Remove | Action::Unmark => self.take(range, claim),
                Action::Keep => {}
            }
        }
    }
}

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
