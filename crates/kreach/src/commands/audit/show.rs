//! An audit's report, as text.

use std::collections::BTreeSet;
use std::io;

use kreach_audit::{Cloud, Cluster, Door, Finding, Report, Scope, State};
use kreach_console::output::{self, printable};

pub(super) fn report(report: &Report) -> io::Result<()> {
    if !report.clusters.is_empty() {
        let heading = ["CLUSTER", "WHERE", "WHO CAN CONNECT", "LOGINS", "FINDINGS"];
        output::table(heading, report.clusters.iter().map(row).collect())?;
        output::data("")?;
    }
    let findings = report.findings().map(|(cluster, finding)| explained(cluster, finding));
    let scopes = report.scopes.iter().filter_map(not_read);
    let read = Cloud::ALL.into_iter().filter_map(|cloud| read_in(report, cloud));
    findings.chain(scopes).chain(read).chain([summary(report)]).map(printable).try_for_each(output::data)
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn row(cluster: &Cluster) -> [String; 5] {
    let joined = |parts: Vec<String>, none: &str| if parts.is_empty() { none.to_owned() } else { parts.join(", ") };
    let rule =
        |finding: &Finding| format!("{}{}", finding.rule, finding.accepted.as_ref().map_or("", |_| " (accepted)"));
    [
        cluster.name.clone(),
        format!("{} {}/{}", cluster.cloud.service(), cluster.account, cluster.location),
        joined(cluster.doors.iter().map(Door::to_string).collect(), "no outside address"),
        joined(cluster.logins.iter().map(|&login| login.to_owned()).collect(), "-"),
        joined(cluster.findings.iter().map(rule).collect(), "-"),
    ]
}

fn explained(cluster: &Cluster, Finding { rule, message, fix, accepted }: &Finding) -> String {
    match accepted {
        Some(reason) => format!("accepted: {rule}: {}\n  {reason}", cluster.id),
        None => format!("finding: {rule}: {}\n  {message} {fix}", cluster.id),
    }
}

fn not_read(Scope { cloud, name, state, reason }: &Scope) -> Option<String> {
    let state = if *state == State::Skipped { "skipped" } else { "unknown" };
    let place = if name == "*" { cloud.to_string() } else { format!("{cloud} {name}") };
    Some(format!("{state}: {place}: {}", reason.as_ref()?))
}

fn read_in(report: &Report, cloud: Cloud) -> Option<String> {
    let scopes: Vec<_> = report.scopes_in(State::Read).filter(|scope| scope.cloud == cloud).collect();
    let account_of = |scope: &Scope| scope.name.split('/').next().unwrap_or_default().to_owned();
    let doubtful: BTreeSet<_> = report.scopes_in(State::Unknown).map(account_of).collect();
    let marked = |account| if doubtful.contains(&account) { format!("{account} (in part)") } else { account };
    let accounts: BTreeSet<_> = scopes.iter().copied().map(account_of).map(marked).collect();
    let regions =
        if cloud == Cloud::Aws { format!(" ({} in all)", count(scopes.len(), "region")) } else { String::new() };
    (!scopes.is_empty()).then(|| format!("read: {cloud} {}{regions}", Vec::from_iter(accounts).join(", ")))
}

fn summary(report: &Report) -> String {
    let accepted = report.findings().filter(|(_, finding)| finding.accepted.is_some()).count();
    let findings = count(report.findings().count() - accepted, "finding");
    let unknown = count(report.scopes_in(State::Unknown).count(), "unknown scope");
    format!("{}, {findings}, {accepted} accepted, {unknown}.", count(report.clusters.len(), "cluster"))
}
