//! Decides, for each range, what must happen and why. Nothing here reads or writes a cloud.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::claim::{Claim, Ledger};
use super::observed::{Entry, Observed, Peer, SideDoor, Standing};
use super::ranges::Coverage;

/// Nobody comes from here, so it can keep a list from being empty.
const NOBODY: IpNet = IpNet::new_assert(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 32);

/// What one holder, an allowlist or a lease, wants.
#[derive(Debug, Clone)]
pub(super) struct Goal {
    pub claim: Claim,
    pub wanted: BTreeMap<IpNet, Want>,
    pub exclusive: bool,
    /// Other allowlists whose entries even `exclusive` leaves.
    pub companions: Vec<String>,
}

impl Goal {
    /// A goal that touches only its own entries, and leases that have run out.
    pub(super) fn modest(claim: Claim, wanted: BTreeMap<IpNet, Want>) -> Self {
        Self { claim, wanted, exclusive: false, companions: Vec::new() }
    }

    /// A goal that touches only leases that have run out.
    pub(super) fn sweep() -> Self {
        Self::modest(Claim::Lease { id: String::new(), by: None, until: Timestamp::MIN }, BTreeMap::new())
    }

    fn evicts(&self, claim: &Claim) -> bool {
        matches!(claim, Claim::List { name, .. } if !self.companions.contains(name))
    }

    fn owns(&self, claim: &Claim) -> bool {
        *claim == self.claim || claim.list_name().is_some_and(|name| self.claim.list_name() == Some(name))
    }

    fn claim_for(&self, want: &Want) -> Claim {
        match &self.claim {
            Claim::List { name, .. } => Claim::List { name: name.clone(), nodes: want.nodes.clone() },
            lease => lease.clone(),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Want {
    pub kind: Kind,
    pub reasons: Vec<String>,
    /// The ID of a source that gives the range and is marked `nodes: true`.
    pub nodes: Option<String>,
}

impl Want {
    pub(super) fn new(kind: Kind, reason: &str) -> Self {
        Self { kind, reasons: vec![reason.to_owned()], nodes: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Keep,
    Add,
    Remove,
    /// Put a claim on an entry that another allowlist or lease made.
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
    #[serde(skip)]
    has_side_door: bool,
}

impl Line {
    pub(super) fn new(action: Action, source: Peer, kind: Kind, why: String, claims: Vec<Claim>) -> Self {
        Self { action, source, kind, why, claims, handle: None, sweep: false, has_side_door: false }
    }

    /// Whether a side door admits the whole source, so that removing the entry shuts nobody out.
    pub fn has_side_door(&self) -> bool {
        self.has_side_door
    }

    pub(super) fn is_listed_after(&self) -> bool {
        self.action == Action::Add || (self.handle.is_some() && self.action != Action::Remove)
    }

    /// Whether it takes access away: at once, or by leaving an entry to a lease that will end.
    pub(super) fn withdraws(&self) -> bool {
        match self.action {
            Action::Remove => !self.sweep,
            Action::Unmark => self.kind == Kind::Lease && self.claims.iter().any(|claim| claim.list_name().is_some()),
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
}

impl Refusal {
    pub(super) fn impossible(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into(), forcible: false, only: Vec::new() }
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
        let doors = observed.side_doors.iter().filter(|door| door.standing != Standing::Supplied || !is_listed(door));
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
        let doors: Coverage = plan.observed.doors(&[Standing::Lasting, Standing::Supplied]).collect();
        for line in &mut plan.lines {
            line.has_side_door = line.source.range().is_some_and(|range| doors.covers(&range));
        }
        // A write makes the provider look again; without one, nothing says when it will.
        let lingering: &[_] =
            if plan.has_changes() { &[Standing::Uncertain] } else { &[Standing::Uncertain, Standing::Passing] };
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
        let passing = self.observed.doors(&[Standing::Passing]).filter(|_| self.has_changes());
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
        listed.chain(self.observed.doors(&[Standing::Lasting, Standing::Supplied]))
    }
}

fn lines(observed: &Observed, goal: &Goal, now: Timestamp) -> Vec<Line> {
    let (goal, supplied) = without_supplied(observed, goal);
    let wanted: Coverage = goal.wanted.keys().copied().collect();
    let mut lines: Vec<_> = observed.entries.iter().map(|entry| judge(entry, &goal, &wanted, now)).collect();
    let absent = |range: &IpNet| !observed.entries.iter().any(|entry| entry.peer.range() == Some(*range));
    for (range, want) in goal.wanted.iter().filter(|(range, _)| absent(range)) {
        lines.push(unlisted(Action::Add, *range, want.kind, want.reasons.join("; "), vec![goal.claim_for(want)]));
    }
    for (range, want) in supplied.into_iter().filter(|(range, _)| absent(range)) {
        let why = format!("{}; the provider admits it by itself", want.reasons.join("; "));
        lines.push(unlisted(Action::Keep, range, want.kind, why, Vec::new()));
    }
    for (range, claim) in observed.leftovers.iter().filter(|(range, claim)| is_spent(claim, Some(range), &goal, now)) {
        let why = "a mark whose entry is gone".to_owned();
        lines.push(unlisted(Action::Unmark, *range, Kind::Stale, why, vec![claim.clone()]));
    }
    lines.sort_by(|a, b| a.source.cmp(&b.source));
    lines
}

/// Splits off the wants that the provider meets by itself, and that must not be listed as well.
fn without_supplied(observed: &Observed, goal: &Goal) -> (Goal, BTreeMap<IpNet, Want>) {
    let mut goal = goal.clone();
    let ranges = observed.doors(&[Standing::Supplied]).filter(|_| observed.refuses_supplied_ranges);
    let supplied: BTreeMap<_, _> = ranges.filter_map(|range| goal.wanted.remove_entry(&range)).collect();
    if goal.wanted.is_empty() && !supplied.is_empty() {
        goal.wanted.insert(NOBODY, Want::new(Kind::Declared, "admits nobody; an empty list would admit everyone"));
    }
    (goal, supplied)
}

fn unlisted(action: Action, range: IpNet, kind: Kind, why: String, claims: Vec<Claim>) -> Line {
    Line::new(action, Peer::Range(range), kind, why, claims)
}

/// Whether a claim no longer holds its entry.
fn is_spent(claim: &Claim, range: Option<&IpNet>, goal: &Goal, now: Timestamp) -> bool {
    let wanted = range.is_some_and(|range| goal.wanted.contains_key(range));
    if goal.owns(claim) { !wanted } else { claim.has_expired(now) }
}

fn judge(entry: &Entry, goal: &Goal, wanted: &Coverage, now: Timestamp) -> Line {
    let range = entry.peer.range();
    let (spent, live): (Vec<_>, Vec<_>) =
        entry.claims.iter().cloned().partition(|claim| is_spent(claim, range.as_ref(), goal, now));
    let tidy = if spent.is_empty() { Action::Keep } else { Action::Unmark };
    let line = |action, kind, why, claims| Line {
        handle: Some(entry.handle.clone()),
        ..Line::new(action, entry.peer.clone(), kind, why, claims)
    };
    if let Some(want) = range.and_then(|range| goal.wanted.get(&range)) {
        let why = want.reasons.join("; ");
        // An exclusive allowlist would remove that entry one day, so it must remember that the nodes need it.
        let adopts = goal.exclusive && want.nodes.is_some();
        return if entry.claims.is_empty() && !adopts {
            line(Action::Keep, want.kind, format!("{why}; someone else made the entry"), Vec::new())
        } else if live.contains(&goal.claim_for(want)) {
            line(tidy, want.kind, why, spent)
        } else {
            line(Action::Mark, want.kind, why, vec![goal.claim_for(want)])
        };
    }
    if live.is_empty() && !spent.is_empty() {
        let sweep = spent.iter().all(|claim| claim.has_expired(now)) && !range.is_some_and(|at| wanted.overlaps(&at));
        return Line { sweep, ..line(Action::Remove, Kind::Stale, explain(entry, &spent, goal, now), spent) };
    }
    let why = explain(entry, &live, goal, now);
    if !live.is_empty() && live.iter().all(|claim| matches!(claim, Claim::Lease { .. })) {
        line(tidy, Kind::Lease, why, spent)
    } else if goal.exclusive && range.is_some() && live.iter().all(|claim| goal.evicts(claim)) {
        line(Action::Remove, Kind::Foreign, format!("{why}, and the allowlist is exclusive"), entry.claims.clone())
    } else {
        line(tidy, Kind::Foreign, why, spent)
    }
}

fn explain(entry: &Entry, claims: &[Claim], goal: &Goal, now: Timestamp) -> String {
    let described = |text: &str| match &entry.description {
        Some(description) => format!("{text} ({description})"),
        None => text.to_owned(),
    };
    let one = |claim: &Claim| match claim {
        Claim::Lease { until, by, .. } => {
            let state = if claim.has_expired(now) { "a lease that ended at" } else { "leased until" };
            let taker = by.as_ref().map(|taker| format!(" ({taker})")).unwrap_or_default();
            format!("{state} {until}{taker}")
        }
        Claim::List { .. } if goal.owns(claim) => described("no longer wanted"),
        Claim::List { name, .. } => format!("made by the allowlist `{name}`"),
        Claim::Unreadable => "marked in a way that this kreach cannot read".to_owned(),
    };
    match (claims, &entry.peer) {
        ([], Peer::Range(_)) => described("made by someone else"),
        ([], Peer::Group(_)) => described("the members of a group, which kreach never removes"),
        ([], Peer::PrefixList(_)) => described("a prefix list, which kreach neither reads nor removes"),
        _ => claims.iter().map(one).collect::<Vec<_>>().join("; "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    fn changes(observed: Observed, wanted: &str) -> Vec<String> {
        let want = Want::new(Kind::Nat, "");
        let goal = Goal { exclusive: true, ..Goal::modest(Claim::list("edge"), [(range(wanted), want)].into()) };
        let plan = Plan::new(observed, &goal, Timestamp::UNIX_EPOCH);
        plan.changes().map(|line| format!("{} {}", line.action.name(), line.source)).collect()
    }

    #[test]
    fn a_list_of_only_what_the_provider_supplies_is_not_left_empty() {
        let door =
            SideDoor { source: Peer::Range(range("9.9.9.9/32")), why: String::new(), standing: Standing::Supplied };
        let entries = vec![Entry::listed("0.0.0.0/0")];
        let observed =
            Observed { entries, side_doors: vec![door], refuses_supplied_ranges: true, ..Observed::default() };
        assert_eq!(changes(observed, "9.9.9.9/32"), ["remove 0.0.0.0/0", "add 127.0.0.1/32"]);
    }

    #[test]
    fn even_an_exclusive_list_leaves_what_it_cannot_see_into() {
        let entries = vec![
            Entry::listed("pl-1"),
            Entry { peer: Peer::Group("sg-nodes".into()), ..Entry::listed("sg-nodes") },
            Entry { claims: vec![Claim::Unreadable], ..Entry::listed("8.8.8.8") },
        ];
        assert_eq!(changes(Observed { entries, ..Observed::default() }, "9.9.9.9/32"), ["add 9.9.9.9/32"]);
    }
}
