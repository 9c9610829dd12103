//! `kreach kubeconfig --remove`. It needs no entry, since that may be why a context is no longer wanted.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_reach::config::{Config, is_pattern};
use kreach_reach::on_demand::{Merged, MergedCluster};
use wildmatch::WildMatch;

use crate::select::config_file;

pub(super) async fn run(names: Option<&str>, config: Option<&Path>, confirm: &Confirm) -> Result {
    let names = match names {
        Some(names) => names.to_owned(),
        None => Config::load(&config_file(config)?)?.entry(None)?.name,
    };
    let all = MergedCluster::all()?;
    let chosen = choose(&all, &names, config_file(config).ok().and_then(|it| std::path::absolute(it).ok()).as_deref())?;
    chosen.iter().for_each(|merged| output::note(effect(merged)));
    confirm.ask("Go ahead?").await?;

    // Signals are caught, since exiting on one would leave the kubeconfig's lock file behind.
    let mut signals = Signals::catch()?;
    for file in chosen.iter().map(|merged| merged.file.as_path()).collect::<BTreeSet<_>>() {
        let here: Vec<_> = chosen.iter().copied().filter(|merged| merged.file == file).collect();
        let removed = signals.interrupt(async { Ok(MergedCluster::remove_together(file, &here).await?) }).await?;
        if let Merged::Changed { backup } = removed {
            output::note(format!("changed {}; the old file is at {}", file.display(), backup.display()));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A pattern takes only what came from `config`, if there is such a file.
fn choose<'a>(all: &'a [MergedCluster], names: &str, config: Option<&Path>) -> Result<Vec<&'a MergedCluster>> {
    let names: Vec<_> = names.split(',').map(str::trim).collect();
    let matches = |name: &str, merged: &MergedCluster| {
        let is_from_here = config.is_none() || merged.config.as_deref() == config;
        merged.cluster == name || (is_pattern(name) && is_from_here && WildMatch::new(name).matches(&merged.cluster))
    };
    if let Some(unknown) = names.iter().find(|name| !all.iter().any(|merged| matches(name, merged))) {
        return Err(Error::usage(format!("your kubeconfig has no merged context that matches `{unknown}`"))
            .with_hint("`kreach status` lists them; check KUBECONFIG if one is in another file"));
    }
    Ok(all.iter().filter(|merged| names.iter().any(|name| matches(name, merged))).collect())
}

fn effect(merged: &MergedCluster) -> String {
    let origin = merged.config.as_ref().map(|config| format!(" of {}", config.display())).unwrap_or_default();
    let mut line = format!("`{}`{origin} will leave {}", merged.cluster, merged.file.display());
    if merged.contexts != [merged.cluster.clone()] {
        line += &format!(", with the contexts [{}]", merged.contexts.join(", "));
    }
    for name in &merged.restored {
        line += &format!("; `{name}` will be your own context again");
    }
    line
}
