//! `kreach kubeconfig`: a context that connects on demand.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use kreach_reach::config::Config;
use kreach_reach::on_demand::{Merge, Merged, Proposal, Settings};

use crate::confirm::Confirm;
use crate::error::Result;
use crate::output;
use crate::select::config_file;
use crate::signals::Signals;
use crate::terminal::Terminal;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach kubeconfig prod --merge
  kubectl --context prod get namespaces")]
pub(crate) struct Args {
    /// A cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    /// Add the context to your kubeconfig, after a backup, instead of printing it
    #[arg(long)]
    merge: bool,
    /// End the tunnel after this long without a connection, from 2s to 24h [default: its last setting, else 15m]
    #[arg(long, value_name = "TIME", value_parser = idle_time)]
    idle: Option<Duration>,
    /// The tunnel's loopback port [default: its last one if that is free, else any free one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    #[command(flatten)]
    confirm: Confirm,
    #[arg(from_global)]
    config: Option<PathBuf>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let config = config_file(self.config.as_deref())?;
        let name = self.cluster.as_deref();
        // Shows a mistake in the file at its line.
        Config::load(&config)?.entry(name)?;
        let settings = Settings { port: self.port, idle: self.idle };
        let proposal = Proposal::new(&config, name, settings, &lasting_program()?, Terminal::new()).await?;
        if self.merge {
            self.merge(&proposal).await?;
        } else {
            proposal.store().await?;
            output::yaml(&[proposal.document()])?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn merge(&self, proposal: &Proposal) -> Result<()> {
        let name = proposal.cluster();
        let merge = Merge::plan(proposal)?;
        let file = merge.file.display();
        let route =
            if proposal.route().is_empty() { "a direct connection".into() } else { proposal.route().join(", ") };
        let renaming = merge.displaced.as_ref().map(|new| format!(" Your context `{name}` will be kept as `{new}`."));
        let question = format!(
            "The context leads to {}, and using it will start {route} without asking.{}\nAdd `{name}` to {file}?",
            proposal.destination(),
            renaming.unwrap_or_default()
        );
        if let Some(former) = &merge.former_destination {
            output::warning(format!(
                "the context `{name}` led to {former}, and will lead to {}",
                proposal.destination()
            ));
        }
        self.confirm.ask(&question).await?;
        // Signals are caught, since exiting on one would leave the kubeconfig's lock file behind.
        match Signals::catch()?.interrupt(async { Ok(merge.apply().await?) }).await? {
            Merged::Unchanged => output::note(format!("{file} already has the context `{name}`")),
            Merged::Created => output::note(format!("created {file} with the context `{name}`")),
            Merged::Changed { backup } => {
                output::note(format!("put the context `{name}` in {file}; the old file is at {}", backup.display()));
            }
        }
        if let Some(new) = &merge.displaced {
            output::note(format!("the context that had this name is now `{new}`"));
        }
        output::note(format!("try `kubectl --context {} get namespaces`", shlex::try_quote(name).unwrap_or_default()));
        Ok(())
    }
}

/// This program by its name on PATH, or else as it was called: package managers link to a path that an upgrade removes.
fn lasting_program() -> Result<PathBuf> {
    let this = fs_err::canonicalize(std::env::current_exe()?)?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path)
        .map(|folder| folder.join("kreach").with_extension(std::env::consts::EXE_EXTENSION));
    let as_called = std::env::args_os().next().and_then(|name| std::path::absolute(name).ok());
    Ok(on_path
        .chain(as_called)
        .find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|real| real == this))
        .unwrap_or(this))
}

fn idle_time(text: &str) -> std::result::Result<Duration, &'static str> {
    let time = text.parse::<jiff::SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    time.filter(|time| (2..=24 * 3600).contains(&time.as_secs())).ok_or("give a time from 2s to 24h, such as 30m")
}
