//! `kreach kubeconfig`: contexts that connect on demand.

mod merge;
mod remove;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::terminal::Terminal;
use kreach_reach::config::Config;
use kreach_reach::on_demand::{Proposal, Settings};

use crate::select::{Several, config_file, from_file};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach kubeconfig prod --merge
  kubectl --context prod get namespaces
  kreach kubeconfig --all --merge
  kreach kubeconfig prod --remove")]
pub(crate) struct Args {
    #[command(flatten)]
    clusters: Several,
    /// Add the context to your kubeconfig, after a backup, instead of printing it
    #[arg(long)]
    merge: bool,
    /// Undo a merge: end the tunnel, take the context out, and bring back one of yours that had its name
    #[arg(long, conflicts_with_all = ["merge", "idle", "port"])]
    remove: bool,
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
        if self.remove {
            return remove::run(self.clusters.names(), self.config.as_deref(), &self.confirm).await;
        }
        let config = config_file(self.config.as_deref())?;
        let entries = from_file(&Config::load(&config)?, self.clusters.names())?;
        if entries.len() > 1 && self.port.is_some() {
            return Err(Error::usage("--port takes one cluster").with_hint("each tunnel needs a port of its own"));
        }
        let mut proposals = Vec::new();
        let mut failed = Vec::new();
        for entry in &entries {
            match self.propose(&config, &entry.name, &proposals).await {
                Ok(proposal) => proposals.push(proposal),
                Err(error) if entries.len() == 1 => return Err(error),
                Err(error) => {
                    error.within(&entry.name).report();
                    failed.push(entry.name.as_str());
                }
            }
        }
        if self.merge && !proposals.is_empty() {
            merge::run(&proposals, &self.confirm).await?;
        } else if failed.is_empty() {
            for proposal in &proposals {
                proposal.store().await?;
            }
            output::yaml(&[Proposal::joined(&proposals)])?;
        }
        if failed.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        Err(Error::failed(format!("{} of {} clusters failed: {}", failed.len(), entries.len(), failed.join(", "))))
    }

    async fn propose(&self, config: &Path, name: &str, earlier: &[Proposal]) -> Result<Proposal> {
        let program = lasting_program()?;
        loop {
            let settings = Settings { port: self.port, idle: self.idle };
            let proposal = Proposal::new(config, Some(name), settings, &program, Terminal::new()).await?;
            // A new port is chosen at random.
            if earlier.iter().all(|other| other.port() != proposal.port()) {
                return Ok(proposal);
            }
        }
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
