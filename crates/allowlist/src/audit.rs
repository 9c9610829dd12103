//! Explains everything that admits the port now, and says what of it deserves a look.

use serde::Serialize;

use super::line::{Action, Kind};
use super::observed::{Peer, Permanence, SideDoor};
use super::plan::Plan;
use super::ranges::{self, Coverage};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub target: String,
    pub port: u16,
    pub entries: Vec<AuditEntry>,
    pub side_doors: Vec<SideDoor>,
    pub admits_everyone: bool,
    pub findings: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct AuditEntry {
    pub source: Peer,
    pub kind: Kind,
    pub why: String,
}

impl Audit {
    /// `gaps` says why some sources of the allowlist `list` could not be read.
    pub(super) fn of(plan: Plan, list: &str, gaps: &[String]) -> Self {
        let present = plan.lines.iter().filter(|line| line.handle.is_some());
        let entries: Vec<_> = present
            .map(|line| AuditEntry { source: line.source.clone(), kind: line.kind, why: line.why.clone() })
            .collect();
        let admits_everyone = plan.admits_everyone_now();

        let mut findings = Vec::new();
        if admits_everyone {
            let widest = plan.admitted_now().filter(|range| range.prefix_len() <= 8).map(|range| range.to_string());
            findings.push(format!("the port admits everyone, through {}", widest.collect::<Vec<_>>().join(" and ")));
        } else {
            let vast = plan.admitted_now().filter(ranges::is_vast);
            findings.extend(vast.map(|range| format!("{range} admits {}", ranges::size(&range))));
        }
        findings.extend(plan.observed.unclear_port.iter().map(|doubt| doubt.one_line()));
        findings.extend(plan.observed.open_elsewhere());
        findings.extend(gaps.iter().map(|why| format!("cannot tell which addresses a source stands for: {why}")));
        findings.extend(plan.observed.stranded(list));
        let wanted: Coverage = plan.ranges(|line| matches!(line.kind, Kind::Declared | Kind::Nat)).collect();
        // Not a stranger: a security group, whose members are in the account, or a range that the allowlist already
        // covers.
        let is_stranger =
            |source: &Peer| !matches!(source, Peer::Group(_)) && !source.range().is_some_and(|at| wanted.covers(&at));
        for AuditEntry { source, kind, .. } in &entries {
            match kind {
                Kind::Stale => findings.push(format!("{source} is stale; `apply` removes it")),
                Kind::Foreign if is_stranger(source) => findings.push(format!("{source} is not in the allowlist")),
                _ => {}
            }
        }
        let doors =
            plan.side_doors.iter().filter(|door| door.permanence != Permanence::Supplied && is_stranger(&door.source));
        findings.extend(doors.map(|door| format!("{} has a side door: {}", door.source, door.why)));
        let missing = plan.ranges(|line| line.action == Action::Add).chain(plan.observed.not_in_force.iter().copied());
        findings.extend(missing.map(|range| format!("{range} is wanted but has no entry in force")));

        let Plan { target, port, side_doors, mut warnings, observed, .. } = plan;
        warnings.extend(observed.read_only.map(|failure| failure.message));
        Self { target, port, entries, side_doors, admits_everyone, findings, warnings }
    }
}
