//! Plans, migrations and findings, as text.

use std::fmt::Display;
use std::io;

use kreach_access::identity::{
    Access, Action, Change, Finding, Migration, Plan, Refusal, Revision, Severity, Unlisted,
};

use kreach_console::output;

/// A longer list in an error would scroll its first line away.
const MAX_LISTED: usize = 10;

pub(super) fn lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    lines.into_iter().map(output::printable).try_for_each(output::data)
}

pub(super) fn listed(heading: &str, items: impl Iterator<Item = impl Display>) -> String {
    format!("{heading}:{}", self::items(items))
}

fn items(items: impl Iterator<Item = impl Display>) -> String {
    let mut items = items.map(|item| format!("\n  {item}"));
    let first: String = items.by_ref().take(MAX_LISTED).collect();
    match items.count() {
        0 => first,
        more => format!("{first}\n  and {more} more"),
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
        lines(plan.refused.iter().map(|refused| format!("refused {}", change(refused))))?;
    }
    plan.warnings.iter().for_each(output::warning);
    unlisted(&plan.unlisted);
    overridden(&plan.overridden);
    if plan.writes_nothing() && plan.refusals.is_empty() {
        output::note(format_args!("nothing to change in {}", plan.backend));
    }
    Ok(())
}

pub(super) fn overridden(refusals: &[Refusal]) {
    refusals.iter().for_each(|refusal| output::warning(format_args!("overridden: {}", refusal.message)));
}

/// Every administrator is named, however many others there are.
fn unlisted(grants: &[Unlisted]) {
    const HEADING: &str = "no mapping lists these, and no owner holds them, so they keep their access";
    if grants.is_empty() {
        return;
    }
    let (admins, others): (Vec<_>, Vec<_>) = grants.iter().partition(|grant| grant.administrator);
    let heading = admins.iter().fold(format!("{HEADING}:"), |text, admin| format!("{text}\n  {admin}"));
    output::warning(heading + &items(others.iter()));
    output::note("to end such a grant, apply a mapping for it and then take that out; `import` prints the mappings");
}

pub(super) fn revision(Revision { version, author, changes, parses, follows_deletion, .. }: &Revision) -> String {
    let brief = |change: &Change| format!("{} {}", change.action, change.arn.rsplit(':').next().unwrap_or_default());
    let what = match changes.as_deref() {
        _ if !parses => "does not parse".to_owned(),
        None => "the oldest that can be compared".to_owned(),
        Some([]) => "no change to a role or user".to_owned(),
        Some(changes) => {
            let mut named: Vec<_> = changes.iter().take(MAX_LISTED).map(brief).collect();
            named.extend((changes.len() > MAX_LISTED).then(|| format!("and {} more", changes.len() - MAX_LISTED)));
            named.join(", ")
        }
    };
    let author = author.as_deref().unwrap_or("an unknown author");
    let deletion = if *follows_deletion { "after someone had deleted aws-auth, " } else { "" };
    format!("{:<12} saved {}  by {author}: {deletion}{what}", version.version, version.saved)
}

pub(super) fn changes(plan: &Plan) -> impl Iterator<Item = String> {
    plan.changes.iter().map(change)
}

fn change(change: &Change) -> String {
    let heading = format!("{:<7} {}", change.action, change.arn);
    match change.action {
        Action::Adopt | Action::Forget => heading,
        _ => heading + &access("before", change.before.as_ref()) + &access("after", change.after.as_ref()),
    }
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
