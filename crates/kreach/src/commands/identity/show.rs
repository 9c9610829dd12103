//! Plans, migrations and findings, as text.

use std::fmt::Display;
use std::io;

use kreach_access::identity::{Access, Action, Finding, Migration, Plan, Severity};

use crate::output;

/// A longer list in an error would scroll its first line away.
const MAX_LISTED: usize = 10;

pub(super) fn lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    lines.into_iter().map(output::printable).try_for_each(output::data)
}

pub(super) fn listed(heading: &str, items: impl Iterator<Item = impl Display>) -> String {
    let mut items = items.map(|item| format!("\n  {item}"));
    let first: String = items.by_ref().take(MAX_LISTED).collect();
    match items.count() {
        0 => format!("{heading}:{first}"),
        more => format!("{heading}:{first}\n  and {more} more"),
    }
}

pub(super) fn finding(Finding { severity, code, place, message, fix }: &Finding) -> String {
    let severity = if *severity == Severity::Error { "error" } else { "warning" };
    format!("{place}: {severity}: {message} [{code}]\n  fix: {fix}")
}

pub(super) fn plan(plan: &Plan, json: bool) -> io::Result<()> {
    if json {
        output::json(plan)?;
    } else {
        lines(changes(plan))?;
    }
    plan.warnings.iter().for_each(output::warning);
    if plan.writes_nothing() && plan.refusals.is_empty() {
        output::note(format_args!("nothing to change in {}", plan.backend));
    }
    Ok(())
}

pub(super) fn changes(plan: &Plan) -> impl Iterator<Item = String> {
    plan.changes.iter().map(|change| {
        let heading = format!("{:<7} {}", change.action, change.arn);
        match change.action {
            Action::Adopt | Action::Forget => heading,
            _ => heading + &access("before", change.before.as_ref()) + &access("after", change.after.as_ref()),
        }
    })
}

pub(super) fn migration(migration: &Migration, json: bool) -> io::Result<()> {
    if json {
        return output::json(migration);
    }
    lines(migration.steps.iter().map(|step| {
        let heading = format!("{:<7} {}", format!("{:?}", step.fate).to_lowercase(), step.subject);
        let note = step.note.as_ref().map(|note| format!("\n        {note}")).unwrap_or_default();
        heading + &access("before", step.before.as_ref()) + &access("after", step.after.as_ref()) + &note
    }))
}

fn access(when: &str, access: Option<&Access>) -> String {
    access.map(|access| format!("\n        {when:<6} {access}")).unwrap_or_default()
}
