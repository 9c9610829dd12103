//! What `run` and `shell` share: prove the route, start the child, and never let a lost route look like success.

mod early;
mod environment;
mod shell;
mod supervisor;

use std::collections::BTreeMap;

use kreach_reach::Tunnel;
use kreach_reach::config::Entry;
use secrecy::SecretString;
pub(crate) use supervisor::{KREACH_FAILED, Kind};
use supervisor::{Supervisor, own};
use tokio::process::Command;

use crate::select::{Selection, Several, WaitOptions};
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;
use kreach_supervisor::child::Child;
use kreach_supervisor::child::guard::Guard;
use kreach_supervisor::terraform::check::Expected;
use kreach_supervisor::terraform::{Invocation, Protector, Started, Watch};

#[derive(clap::Args)]
pub(crate) struct Session {
    #[command(flatten)]
    clusters: Several,
    /// Give a server a local port, written as NAME=HOST:PORT. The command finds it in KREACH_FORWARD_NAME. May be repeated
    #[arg(long)]
    forward: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    wait: WaitOptions,
}

impl Session {
    pub(crate) async fn run(self, mut command: Command, kind: Kind) -> Result {
        let terminal = Terminal::new();
        let clusters = self.entries()?.into_iter().map(|entry| self.wait.cluster(entry, terminal.clone())).collect();
        command.envs(self.selection.named_file().map(|file| ("KREACH_CONFIG", file)));
        let mut signals = Signals::catch().map_err(own)?;
        let program = std::env::current_exe().map_err(own)?;
        let mut tunnel = Tunnel::open(clusters, 0, &program).map_err(own)?;
        let outcome = async {
            let forwards = signals.interrupt(async { tunnel.open_forwards().await.map_err(own) }).await?;
            let mut guard = Guard::start(&program, &tunnel).map_err(own)?;
            let starts_early = early::only_reads(command.as_std())
                && tunnel.clusters().iter().all(|cluster| cluster.local_front().is_some());
            let proven = async { tunnel.prove(&*terminal).await.map_err(own) };
            let configured = environment::configured(tunnel.clusters(), forwards);
            let Running { child, expected, protector } = if starts_early {
                // If the proof fails, the child is dropped.
                command.kill_on_drop(true);
                let started = async {
                    let connected = async { tunnel.hops_connected().await.map_err(own) };
                    let ((), configured) = tokio::try_join!(connected, configured)?;
                    start(&tunnel, &mut command, kind, configured, &mut guard).await
                };
                let ((), running) = signals.interrupt(async { tokio::try_join!(biased; proven, started) }).await?;
                terminal.hand_over();
                running
            } else {
                let ((), configured) = signals.interrupt(async { tokio::try_join!(proven, configured) }).await?;
                terminal.hand_over();
                start(&tunnel, &mut command, kind, configured, &mut guard).await?
            };
            let watch = Watch::new(expected, protector.clone(), &tunnel, child.pid());
            Supervisor::new(kind, &mut tunnel, protector).run(child, watch, &mut signals).await
        };
        let outcome = outcome.await;
        tunnel.close().await;
        outcome
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = self.selection.entries(self.clusters.names())?;
        for forward in &self.forward {
            let (name, target) = forward.split_once('=').ok_or_else(|| {
                Error::usage("--forward needs a name here").with_hint("write it as in --forward DB=db.internal:5432")
            })?;
            let [entry] = &mut entries[..] else {
                return Err(Error::usage("--forward takes one cluster").with_hint("put it under an entry's `forwards`"));
            };
            entry.spec.add_forward(name, target)?;
        }
        Ok(entries)
    }
}

struct Running {
    child: Child,
    expected: Expected,
    protector: Protector,
}

async fn start(
    tunnel: &Tunnel,
    command: &mut Command,
    kind: Kind,
    configured: BTreeMap<String, SecretString>,
    guard: &mut Guard,
) -> Result<Running> {
    let expected = Expected::of(tunnel).await;
    let variables = environment::for_child(tunnel, &expected.names, configured).await;
    environment::apply(&variables, command);
    if let Some(invocation) = Invocation::of_command(command.as_std()) {
        expected.check_blocks(&invocation).map_err(own)?;
    }
    if kind == Kind::Shell {
        let names: Vec<_> = tunnel.clusters().iter().map(|cluster| cluster.name()).collect();
        shell::prepare(command, &names, &variables, tunnel.folder()).map_err(own)?;
        output::note(format!("this shell reaches {}; exit it to close the route", names.join(", ")));
    }
    let protector = Protector::new(tunnel, Started::ByKreach);
    let child = Child::spawn(command)?;
    guard.watch(child.pid());
    Ok(Running { child, expected, protector })
}
