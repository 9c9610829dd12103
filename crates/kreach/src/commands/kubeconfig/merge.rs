//! `kreach kubeconfig --merge`.

use std::collections::BTreeSet;
use std::path::Path;

use kreach_console::confirm::Confirm;
use kreach_console::error::Result;
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_reach::on_demand::{Merge, Merged, Proposal};

pub(super) async fn run(proposals: &[Proposal], confirm: &Confirm) -> Result<()> {
    let merges = proposals.iter().map(Merge::plan).collect::<std::result::Result<Vec<_>, _>>()?;
    let planned = || proposals.iter().zip(&merges);
    planned().for_each(|(proposal, merge)| show_changes(proposal, merge));
    let files: BTreeSet<_> = merges.iter().map(|merge| merge.file.as_path()).collect();
    let effects: String = planned().map(|(proposal, merge)| effect(proposal, merge)).collect();
    let all_files = files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>().join(" and ");
    confirm.ask(&format!("{effects}Add {} to {all_files}?", quoted(proposals))).await?;

    // Signals are caught, since exiting on one would leave the kubeconfig's lock file behind.
    let mut signals = Signals::catch()?;
    for file in files {
        let (here, merges): (Vec<_>, Vec<_>) = planned().filter(|(_, merge)| merge.file == file).unzip();
        let merged = signals.interrupt(async { Ok(Merge::apply_together(file, &merges).await?) }).await?;
        report(file, &merged, &here);
        for new in merges.iter().filter_map(|merge| merge.displaced.as_ref()) {
            output::note(format!("the context that had this name is now `{new}`"));
        }
    }
    let first = shlex::try_quote(proposals.first().map_or("", Proposal::cluster)).unwrap_or_default();
    output::note(format!("try `kubectl --context {first} get namespaces`"));
    Ok(())
}

fn show_changes(proposal: &Proposal, merge: &Merge<'_>) {
    let name = proposal.cluster();
    if !proposal.difference().is_empty() {
        output::note(format!("`{name}` has changed since it was merged:\n  {}", proposal.difference().join("\n  ")));
    }
    if let Some(former) = &merge.former_destination {
        output::warning(format!("the context `{name}` led to {former}, and will lead to {}", proposal.destination()));
    }
}

fn effect(proposal: &Proposal, merge: &Merge<'_>) -> String {
    let name = proposal.cluster();
    let route = if proposal.route().is_empty() { "a direct connection".into() } else { proposal.route().join(", ") };
    let renaming = merge.displaced.as_ref().map(|new| format!(" Your context `{name}` will be kept as `{new}`."));
    format!(
        "The context `{name}` leads to {}, and using it will start {route} without asking.{}\n",
        proposal.destination(),
        renaming.unwrap_or_default()
    )
}

fn report(file: &Path, merged: &Merged, proposals: &[&Proposal]) {
    let file = file.display();
    let plural = if proposals.len() == 1 { "" } else { "s" };
    let contexts = format!("the context{plural} {}", quoted(proposals.iter().copied()));
    output::note(match merged {
        Merged::Unchanged => format!("{file} already has {contexts}"),
        Merged::Created => format!("created {file} with {contexts}"),
        Merged::Changed { backup } => format!("put {contexts} in {file}; the old file is at {}", backup.display()),
    });
}

fn quoted<'a>(proposals: impl IntoIterator<Item = &'a Proposal>) -> String {
    proposals.into_iter().map(|proposal| format!("`{}`", proposal.cluster())).collect::<Vec<_>>().join(", ")
}
