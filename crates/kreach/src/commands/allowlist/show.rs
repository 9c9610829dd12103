//! Plans, audits and leases, as tables or as JSON.

use std::io;

use kreach_access::allowlist::{Action, Audit, LeaseRecord, Plan, SideDoor};

use kreach_console::output::{self, printable};

type Row<'a> = (&'static str, String, &'a str);

pub(super) fn plan(plan: &Plan, json: bool) -> io::Result<()> {
    plan.warnings.iter().for_each(output::warning);
    if json {
        return output::json(plan);
    }
    let rows = plan.lines.iter().map(|line| (line.action.name(), line.source.to_string(), &*line.why));
    table(&plan.target, plan.port, rows.collect(), &plan.side_doors)?;
    let count = |action| plan.changes().filter(|line| line.action == action).count();
    let expiring = plan.changes().filter(|line| line.is_left_to_a_lease()).count();
    match (count(Action::Add), count(Action::Remove)) {
        _ if !plan.has_changes() => output::data("Nothing to change."),
        (added, removed) if expiring > 0 => {
            output::data(format_args!("{added} to add, {removed} to remove, {expiring} to end when a lease does."))
        }
        (0, 0) => output::data("Only marks change; access stays as it is."),
        (added, removed) => output::data(format_args!("{added} to add, {removed} to remove.")),
    }
}

pub(super) fn audit(audit: &Audit, json: bool) -> io::Result<()> {
    audit.warnings.iter().for_each(output::warning);
    if json {
        return output::json(audit);
    }
    let rows = audit.entries.iter().map(|entry| (entry.kind.name(), entry.source.to_string(), &*entry.why));
    table(&audit.target, audit.port, rows.collect(), &audit.side_doors)?;
    if audit.findings.is_empty() {
        return output::data("No findings.");
    }
    audit.findings.iter().try_for_each(|finding| output::data(format_args!("finding: {}", printable(finding))))
}

pub(super) fn leases(leases: &[LeaseRecord], json: bool) -> io::Result<()> {
    if json {
        return output::json(&leases);
    } else if leases.is_empty() {
        return output::data("No leases.");
    }
    let width = leases.iter().map(|lease| lease.address.to_string().len()).fold("ADDRESS".len(), usize::max);
    output::data(format_args!("{:width$}  PORT   UNTIL                 TAKEN BY", "ADDRESS"))?;
    for LeaseRecord { address, port, until, expired, by, .. } in leases {
        let by = by.as_deref().unwrap_or("not recorded");
        let state = if *expired { " (ran out, but its rule stays until the next apply or lease)" } else { "" };
        output::data(printable(format_args!("{address:width$}  {port:<5}  {until}  {by}{state}")))?;
    }
    Ok(())
}

fn table<'a>(target: &str, port: u16, mut rows: Vec<Row<'a>>, doors: &'a [SideDoor]) -> io::Result<()> {
    rows.extend(doors.iter().map(|door| ("side door", door.source.to_string(), &*door.why)));
    let label_width = rows.iter().map(|(label, ..)| label.len()).max().unwrap_or_default();
    let source_width = rows.iter().map(|(_, source, _)| source.len()).max().unwrap_or_default();
    output::data(printable(format_args!("{target}, port {port}")))?;
    for (label, source, why) in rows {
        let why = why.replace('\n', " ");
        output::data(printable(format_args!("  {label:label_width$}  {source:source_width$}  {why}")))?;
    }
    Ok(())
}
