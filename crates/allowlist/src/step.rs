//! Orders a plan's writes: add, confirm, and only then remove. The plan is made afresh after every step, so a change
//! counts as confirmed when it is no longer in the plan, and a rerun carries on from wherever the last one stopped.

use std::collections::HashSet;

use super::line::{Action, Line};
use super::observed::{Peer, Permanence};
use super::plan::Plan;

/// The changes that this run has written. None is written twice, so two writers cannot fight for ever.
#[derive(Default)]
pub(super) struct WrittenChanges(HashSet<(Action, Peer)>);

impl WrittenChanges {
    pub(super) fn note(&mut self, line: &Line) {
        self.0.insert((line.action, line.source.clone()));
    }

    fn has(&self, action: Action, source: &Peer) -> bool {
        self.0.contains(&(action, source.clone()))
    }
}

#[derive(Debug)]
pub(super) enum Step<'a> {
    Write(Vec<&'a Line>),
    /// Completes "waiting for …".
    Wait(String),
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Sweep,
    Open,
    Close,
    Tidy,
}

fn stage(line: &Line, plan: &Plan) -> Stage {
    match line.action {
        Action::Remove if line.sweep => Stage::Sweep,
        Action::Remove if !plan.observed.atomic => Stage::Close,
        Action::Add | Action::Mark | Action::Remove => Stage::Open,
        Action::Unmark | Action::Keep => Stage::Tidy,
    }
}

/// Leaves out the removals that the plan's refusals stand against.
pub(super) fn next<'a>(plan: &'a Plan, written: &WrittenChanges) -> Step<'a> {
    let changes = || plan.changes().filter(|line| !plan.holds(line));
    let first = changes().map(|line| stage(line, plan)).min();
    if first.is_none_or(|first| first > Stage::Open) {
        let mut wanted = plan.ranges(|line| line.action != Action::Remove);
        if let Some(range) = wanted.find(|range| plan.observed.not_in_force.contains(range)) {
            return Step::Wait(format!("the provider to admit {range}"));
        }
    }
    let (seen, due): (Vec<_>, Vec<_>) = changes()
        .filter(|line| Some(stage(line, plan)) == first)
        .partition(|line| written.has(line.action, &line.source));
    if !due.is_empty() {
        return Step::Write(due);
    }
    if let Some(line) = seen.first() {
        return Step::Wait(format!("the change to {} to show", line.source));
    }
    match plan.observed.doors(&[Permanence::Passing]).find(|range| written.has(Action::Remove, &Peer::Range(*range))) {
        Some(range) => Step::Wait(format!("the provider to remove {range}")),
        None => Step::Done,
    }
}

#[cfg(test)]
mod tests {
    use ipnet::IpNet;
    use jiff::Timestamp;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::claim::Claim;
    use crate::goal::{Goal, WantedRange};
    use crate::line::Kind;
    use crate::observed::{Entry, Observed};
    use crate::ranges::Coverage;

    const RANGES: [&str; 6] = ["0.0.0.0/0", "9.0.0.0/8", "9.9.0.0/16", "9.9.9.9/32", "8.8.8.8/32", "2600::/48"];
    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    /// Ours, another list's, a lease that has ended, and one that has not.
    fn claims() -> Vec<Claim> {
        let lease = |id: &str, until| Claim::Lease { id: id.to_owned(), by: None, until };
        vec![Claim::list("ours"), Claim::list("other"), lease("a", NOW), lease("b", Timestamp::MAX)]
    }

    fn entries() -> impl Strategy<Value = Vec<Entry>> {
        let claimed = prop::option::of(prop::sample::subsequence(claims(), 0..=4));
        prop::collection::vec(claimed, RANGES.len()).prop_map(|claimed| {
            RANGES
                .iter()
                .zip(claimed)
                .filter_map(|(text, claims)| Some(Entry { claims: claims?, ..Entry::listed(text) }))
                .collect()
        })
    }

    fn write(entries: &mut Vec<Entry>, line: &Line) {
        match (line.action, entries.iter().position(|entry| entry.peer == line.source)) {
            (Action::Add, None) => {
                entries.push(Entry { claims: line.claims.clone(), ..Entry::listed(&line.source.to_string()) })
            }
            (Action::Remove, Some(at)) => drop(entries.remove(at)),
            (Action::Mark, Some(at)) => entries[at].claims.extend(line.claims.clone()),
            (Action::Unmark, Some(at)) => entries[at].claims.retain(|claim| !line.claims.contains(claim)),
            impossible => panic!("{impossible:?}"),
        }
    }

    fn coverage(entries: &[Entry]) -> Coverage {
        entries.iter().filter_map(|entry| entry.peer.range()).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::with_cases(1000) })]

        /// Each round stands for a run that fails after one write, of any that its step has.
        #[test]
        fn runs_cut_short_keep_what_is_wanted_and_what_is_others_and_converge(
            before in entries(),
            wanted in prop::sample::subsequence(&RANGES[..], 1..=RANGES.len()),
            exclusive: bool,
            pick: prop::sample::Index,
        ) {
            let wanted: Vec<IpNet> = wanted.iter().map(|text| text.parse().unwrap()).collect();
            let wants = wanted.iter().map(|range| (*range, WantedRange::new(Kind::Declared, "")));
            let goal = Goal { exclusive, ..Goal::own_entries_only(claims()[0].clone(), wants.collect()) };
            let mut entries = before.clone();
            for round in 0.. {
                let plan = Plan::new(Observed { entries: entries.clone(), ..Observed::default() }, &goal, NOW);
                let Step::Write(lines) = next(&plan, &WrittenChanges::default()) else { break };
                prop_assert!(round < 3 * RANGES.len());
                let had = coverage(&entries);
                write(&mut entries, lines[pick.index(lines.len())]);
                prop_assert!(wanted.iter().all(|range| !had.covers(range) || coverage(&entries).covers(range)));
            }
            for range in RANGES.map(|text| text.parse::<IpNet>().unwrap()) {
                let find = |entries: &[Entry]| entries.iter().find(|entry| entry.peer.range() == Some(range)).cloned();
                let stays = find(&before).is_some_and(|Entry { claims: held, .. }| {
                    held.contains(&claims()[3]) || (!exclusive && (held.is_empty() || held.contains(&claims()[1])))
                });
                prop_assert_eq!(find(&entries).is_some(), wanted.contains(&range) || stays, "{}", range);
            }
        }
    }
}
