//! What `run` and `shell` share: prove the route, start the child, and never let a lost route look like success.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use kreach_reach::tunnel::{Trouble, TroubleKind};
use kreach_reach::{Cluster, Tunnel};
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use crate::child::guard::Guard;
use crate::child::{Child, Victims, terraform};
use crate::error::{Error, Result};
use crate::output::{self, Warnings};
use crate::select::{Patience, Selection};
use crate::signals::Signals;
use crate::terminal::Terminal;

pub(crate) const KREACH_FAILED: u8 = 125;
/// A child that ends this soon after its connection was cut has most likely ended because of it.
const CUT_WINDOW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A lost route stops it.
    Command,
    /// It outlives a lost route; only a Terraform started from it is stopped.
    Shell,
}

#[derive(clap::Args)]
pub(crate) struct Session {
    /// A cluster from kreach.yaml, or several with commas between; optional when the file has only one
    #[arg(value_name = "CLUSTER")]
    clusters: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    patience: Patience,
}

impl Session {
    pub(crate) async fn run(self, mut command: Command, kind: Kind) -> Result {
        let terminal = Terminal::new();
        let clusters = self.selection.clusters(self.clusters.as_deref(), &self.patience, &(terminal.clone() as _))?;
        let (mut signals, program) = (Signals::catch().map_err(own)?, std::env::current_exe().map_err(own)?);
        let mut tunnel = Tunnel::open(clusters, 0, &program).map_err(own)?;
        let outcome = async {
            let mut guard = Guard::start(&program, &tunnel).map_err(own)?;
            let proven = async { tunnel.prove(&*terminal).await.map_err(own) };
            let ((), env) = signals.interrupt(async { tokio::try_join!(proven, env_of(tunnel.clusters())) }).await?;
            command.envs(env.iter().map(|(name, value)| (name, value.expose_secret()))).envs(tunnel.env());
            terminal.hand_over();
            if kind == Kind::Shell {
                let names: Vec<_> = tunnel.clusters().iter().map(|cluster| cluster.name()).collect();
                output::note(format!("this shell reaches {}; exit it to close the route", names.join(", ")));
            }
            let child = Child::spawn(&mut command)?;
            guard.watch(child.pid());
            supervise(child, kind, &mut tunnel, &mut signals).await
        };
        let outcome = outcome.await;
        tunnel.close().await;
        outcome
    }
}

fn own(error: impl Into<Error>) -> Error {
    error.into().with_status(KREACH_FAILED)
}

async fn env_of(clusters: &[Arc<Cluster>]) -> Result<BTreeMap<String, SecretString>> {
    let mut env = BTreeMap::new();
    for (name, value) in
        try_join_all(clusters.iter().map(|cluster| cluster.env())).await.map_err(own)?.into_iter().flatten()
    {
        if env.insert(name.clone(), value.clone()).is_some_and(|other| other.expose_secret() != value.expose_secret()) {
            return Err(Error::usage(format!("these clusters give {name} different values in `env`"))
                .with_hint("make the values the same, or run one cluster at a time"));
        }
    }
    Ok(env)
}

async fn supervise(mut child: Child, kind: Kind, tunnel: &mut Tunnel, signals: &mut Signals) -> Result {
    let (pid, folder, mut warnings) = (child.pid(), tunnel.folder().to_owned(), Warnings::default());
    let mut finished = std::pin::pin!(async {
        let status = child.wait(signals).await;
        outlast_terraform(&folder, signals).await;
        status
    });
    let status = loop {
        let trouble = tokio::select! {
            biased;
            trouble = tunnel.trouble() => trouble,
            status = &mut finished => break status.map_err(own)?,
        };
        // Holding `trouble`, and taking no other, keeps every failure from its client until the stopping is over.
        match kind {
            Kind::Command if trouble.terraform || trouble.kind == TroubleKind::RouteLost => {
                output::note("stopping the command, so that it cannot act on a failed connection");
                Victims::command(pid, &folder).stop().await;
                return Err(own(trouble.failure.clone()));
            }
            Kind::Shell if trouble.terraform => stop_terraform(trouble, tunnel).await,
            _ => warnings.warn(trouble.failure.one_line()),
        }
    };
    match tunnel.cut_within(CUT_WINDOW).filter(|_| kind == Kind::Command && status == ExitCode::SUCCESS) {
        Some(failure) => {
            Err(own(failure).with_hint("the command ended when its connection was cut, so its work may be incomplete"))
        }
        None => Ok(status),
    }
}

/// A script that is cancelled dies at once, while the Terraform that it started still needs the route to wind down.
async fn outlast_terraform(folder: &Path, signals: &mut Signals) {
    if terraform::running(folder).is_empty() {
        return;
    }
    output::note("keeping the route up until Terraform has exited");
    let exited = async {
        while !terraform::running(folder).is_empty() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        () = exited => {}
        _ = signals.next() => Victims(terraform::running(folder)).stop().await,
    }
}

/// Other connections fail meanwhile, of this Terraform or another, and each is held until its own has stopped.
async fn stop_terraform(first: Trouble, tunnel: &mut Tunnel) {
    output::warning(format!("stopping Terraform, so that it cannot act on this: {}", first.failure.one_line()));
    let (mut next, mut held) = (Some(first), Vec::new());
    let (mut stopping, mut stopped) = (FuturesUnordered::new(), Vec::new());
    loop {
        if let Some(trouble) = next.take() {
            let mut affected =
                if trouble.terraform { terraform::affected(tunnel.folder(), trouble.socket_inode) } else { Vec::new() };
            affected.retain(|pid| !stopped.contains(pid));
            stopped.extend(affected.clone());
            stopping.push(Victims(affected).stop());
            held.push(trouble);
        }
        tokio::select! {
            biased;
            trouble = tunnel.trouble() => next = Some(trouble),
            one_stopped = stopping.next() => if one_stopped.is_none() { return },
        }
    }
}
