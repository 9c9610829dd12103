//! What an allowlist or a lease wants, and what that means for each entry. Nothing here reads or writes a cloud.

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;

use super::claim::Claim;
use super::line::{Action, Kind, Line};
use super::observed::{Entry, Observed, Peer, Permanence};
use super::ranges::Coverage;

/// A range that no client uses. It is a placeholder that keeps a list from being empty.
const NOBODY: IpNet = IpNet::new_assert(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 32);

/// What one holder, an allowlist or a lease, wants.
#[derive(Debug, Clone)]
pub(super) struct Goal {
    pub claim: Claim,
    pub wanted: BTreeMap<IpNet, WantedRange>,
    pub exclusive: bool,
    /// Other allowlists whose entries even `exclusive` leaves.
    pub companions: Vec<String>,
    /// Whether to mark every entry of someone else's that it relies on, and not only those of the nodes.
    pub marks_all_it_borrows: bool,
}

impl Goal {
    /// A goal that touches only its own entries, and leases that have run out.
    pub(super) fn own_entries_only(claim: Claim, wanted: BTreeMap<IpNet, WantedRange>) -> Self {
        Self { claim, wanted, exclusive: false, companions: Vec::new(), marks_all_it_borrows: false }
    }

    /// A goal that touches only leases that have run out.
    pub(super) fn sweep() -> Self {
        Self::own_entries_only(Claim::Lease { id: String::new(), by: None, until: Timestamp::MIN }, BTreeMap::new())
    }

    fn evicts(&self, claim: &Claim) -> bool {
        matches!(claim, Claim::List { name, .. } if !self.companions.contains(name))
    }

    fn owns(&self, claim: &Claim) -> bool {
        *claim == self.claim || claim.list_name().is_some_and(|name| self.claim.list_name() == Some(name))
    }

    /// Whether to claim an entry that someone else made. The guards and other allowlists read such claims to see that
    /// it is in use.
    fn borrows(&self, entry: &Entry, want: &WantedRange) -> bool {
        let is_marked = entry.claims.iter().any(|claim| self.owns(claim));
        want.nodes.is_some() || self.marks_all_it_borrows || is_marked
    }

    fn claim_for(&self, want: &WantedRange, is_borrowed: bool) -> Claim {
        match &self.claim {
            Claim::List { name, .. } => Claim::List { name: name.clone(), nodes: want.nodes.clone(), is_borrowed },
            lease => lease.clone(),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct WantedRange {
    pub kind: Kind,
    pub reasons: Vec<String>,
    /// The ID of a source that gives the range and is marked `nodes: true`.
    pub nodes: Option<String>,
}

impl WantedRange {
    pub(super) fn new(kind: Kind, reason: &str) -> Self {
        Self { kind, reasons: vec![reason.to_owned()], nodes: None }
    }
}

pub(super) fn lines(observed: &Observed, goal: &Goal, now: Timestamp) -> Vec<Line> {
    let (goal, supplied) = without_supplied(observed, goal);
    let wanted: Coverage = goal.wanted.keys().copied().collect();
    let mut lines: Vec<_> = observed.entries.iter().map(|entry| judge(entry, &goal, &wanted, now)).collect();
    let absent = |range: &IpNet| !observed.entries.iter().any(|entry| entry.peer.range() == Some(*range));
    for (range, want) in goal.wanted.iter().filter(|(range, _)| absent(range)) {
        lines.push(unlisted(
            Action::Add,
            *range,
            want.kind,
            want.reasons.join("; "),
            vec![goal.claim_for(want, false)],
        ));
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

/// Separates the wanted ranges that the provider already admits. Listing those too would duplicate its rules.
fn without_supplied(observed: &Observed, goal: &Goal) -> (Goal, BTreeMap<IpNet, WantedRange>) {
    let mut goal = goal.clone();
    let ranges = observed.doors(&[Permanence::Supplied]).filter(|_| observed.refuses_supplied_ranges);
    let supplied: BTreeMap<_, _> = ranges.filter_map(|range| goal.wanted.remove_entry(&range)).collect();
    if goal.wanted.is_empty() && !supplied.is_empty() {
        goal.wanted
            .insert(NOBODY, WantedRange::new(Kind::Declared, "admits nobody; an empty list would admit everyone"));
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
    let marks_nodes = |claims: &[Claim]| claims.iter().any(|claim| claim.nodes_source().is_some());
    let forgets_nodes = marks_nodes(&spent) && !marks_nodes(&live);
    let line = |action, kind, why, claims| Line {
        forgets_nodes,
        handle: Some(entry.handle.clone()),
        ..Line::new(action, entry.peer.clone(), kind, why, claims)
    };
    if let Some(want) = range.and_then(|range| goal.wanted.get(&range)) {
        let maker = if entry.is_foreign() { "; someone else made the entry" } else { "" };
        let why = want.reasons.join("; ") + maker;
        let claim = goal.claim_for(want, entry.is_foreign());
        return if live.contains(&claim) || (entry.is_foreign() && !goal.borrows(entry, want)) {
            line(tidy, want.kind, why, spent)
        } else {
            line(Action::Mark, want.kind, why, vec![claim])
        };
    }
    if live.is_empty() && !entry.is_foreign() {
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
        Claim::List { name, is_borrowed: true, .. } => {
            described(&format!("made by someone else, and needed by the allowlist `{name}`"))
        }
        Claim::List { .. } if goal.owns(claim) => described("no longer wanted"),
        Claim::List { name, .. } => format!("made by the allowlist `{name}`"),
        Claim::Unreadable => "marked in a way that this kreach cannot read".to_owned(),
    };
    match (claims, &entry.peer) {
        ([], Peer::Range(_)) => described("made by someone else"),
        ([], Peer::Group(_)) => described("the members of a group, which kreach never removes"),
        ([], _) => described("a prefix list, which kreach never removes"),
        _ => claims.iter().map(one).collect::<Vec<_>>().join("; "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observed::SideDoor;
    use crate::plan::Plan;

    fn range(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    fn changes(observed: Observed, wanted: &str) -> Vec<String> {
        let want = WantedRange::new(Kind::Nat, "");
        let goal =
            Goal { exclusive: true, ..Goal::own_entries_only(Claim::list("edge"), [(range(wanted), want)].into()) };
        let plan = Plan::new(observed, &goal, Timestamp::UNIX_EPOCH);
        plan.changes().map(|line| format!("{} {}", line.action.name(), line.source)).collect()
    }

    #[test]
    fn a_list_of_only_what_the_provider_supplies_is_not_left_empty() {
        let door =
            SideDoor { source: Peer::Range(range("9.9.9.9/32")), why: String::new(), permanence: Permanence::Supplied };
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
