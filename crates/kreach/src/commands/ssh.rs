//! `kreach ssh`: a shell on the route's SSH host, with the route's own key.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use kreach_console::error::{Error, Result};
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;
use kreach_os::terminal::SavedModes;
use kreach_reach::Cluster;
use kreach_reach::hops::shell::{self, Request, Size};
use terminal_size::{Height, Width};
use tokio::sync::watch;

use crate::select::{Selection, only_one};
use crate::session::KREACH_FAILED;

const RESIZE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach ssh prod
  kreach ssh prod -- 'df -h | sort'
  kreach ssh prod --tty -- top")]
pub(crate) struct Args {
    /// A cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    /// Give the command a terminal, as a shell gets one
    #[arg(long, short)]
    tty: bool,
    #[command(flatten)]
    selection: Selection,
    /// After `--`, a program and its arguments, or one quoted line for the host's shell
    #[arg(last = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<String>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let mut entry = only_one(self.selection.entries(self.cluster.as_deref())?)?;
        if !entry.spec.end_at_ssh_host() {
            return Err(Error::usage(format!("the route of `{}` has no `ssh` hop", entry.name))
                .with_hint("add one to its `via`, or give a route with --via"));
        }
        let command = match &self.command[..] {
            [] => None,
            [line] => Some(line.clone()),
            words => Some(shlex::try_join(words.iter().map(String::as_str)).map_err(Error::usage)?),
        };
        let terminal = Terminal::new();
        let cluster = Cluster::new(entry, terminal.clone());
        let session = async {
            cluster.route().connect_ahead().await?;
            terminal.hand_over();
            self.attach(&cluster, command).await
        };
        let outcome = Signals::catch()?.interrupt(session).await;
        cluster.close().await;
        outcome.map_err(|error| if error.is_from_signal() { error } else { error.with_status(KREACH_FAILED) })
    }

    async fn attach(&self, cluster: &Cluster, command: Option<String>) -> Result {
        let hop = cluster.route().hops().last().ok_or_else(|| Error::failed("the route has no hop"))?;
        let is_typed = std::io::stdin().is_terminal();
        let has_terminal = self.tty || (command.is_none() && is_typed);
        let modes = SavedModes::save().filter(|_| has_terminal && is_typed);
        modes.iter().try_for_each(SavedModes::make_raw)?;

        let (resized, size) = watch::channel(screen_size());
        let name = std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned());
        let request = Request { command, terminal: has_terminal.then_some(shell::Terminal { name, size }) };
        let follow_size = async {
            loop {
                tokio::time::sleep(RESIZE_INTERVAL).await;
                let now = screen_size();
                resized.send_if_modified(|size| std::mem::replace(size, now) != now);
            }
        };
        tokio::select! {
            status = shell::run(hop, request, tokio::io::stdin(), tokio::io::stdout(), tokio::io::stderr()) => {
                Ok(ExitCode::from(status.map_err(|failure| failure.in_step(hop.step()))?))
            }
            never = follow_size => never,
        }
    }
}

fn screen_size() -> Size {
    let (Width(columns), Height(rows)) = terminal_size::terminal_size().unwrap_or((Width(80), Height(24)));
    Size { columns, rows }
}
