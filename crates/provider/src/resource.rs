//! One `kreach_tunnel`, from proving its route to closing it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use kreach_net::{Backoff, Failure, FailureKind};
use kreach_os::process::Pid;
use kreach_reach::{Cluster, Tunnel, Ui};
use rmpv::Value;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::messages::Diagnostic;
use crate::{Guard, Observer, Protection, notice, schema};

type Results = Vec<(&'static str, Value)>;

/// The process that the provider is, and the Terraform that it serves.
#[derive(Clone)]
pub(crate) struct Host {
    pub terraform: Pid,
    pub program: PathBuf,
    pub protection: Protection,
    pub observer: Arc<dyn Observer>,
}

/// Terraform owns the terminal, so nobody can be asked, and warnings wait for the next answer to Terraform.
#[derive(Default)]
pub(crate) struct Unattended(Mutex<Vec<String>>);

impl Unattended {
    pub(crate) fn take_warnings(&self) -> Vec<Diagnostic> {
        let mut warnings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.drain(..).map(|warning| Diagnostic::warning(&warning)).collect()
    }
}

#[async_trait]
impl Ui for Unattended {
    fn note(&self, message: &str) {
        tracing::info!("{message}");
    }

    fn warn(&self, message: &str) {
        const MOST: usize = 10;
        let mut warnings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if warnings.len() < MOST && warnings.iter().all(|earlier| earlier != message) {
            warnings.push(message.to_owned());
        }
    }
}

pub(crate) struct Resource {
    closing: CancellationToken,
    /// Ends with the failure for which a provider was stopped, if one was.
    life: JoinHandle<Option<Failure>>,
    ui: Arc<Unattended>,
}

/// What a resource needs in order to open.
pub(crate) struct Opening {
    pub cluster: Arc<Cluster>,
    pub ui: Arc<Unattended>,
    pub wait: Duration,
    /// Gives up opening. A tunnel that is open already stays so.
    pub interrupted: CancellationToken,
}

impl Resource {
    /// The receiver learns whether it opened. Close the resource either way.
    pub(crate) fn open(host: Host, opening: Opening) -> (Self, oneshot::Receiver<Result<Results, Failure>>) {
        let closing = CancellationToken::new();
        let ui = opening.ui.clone();
        let (report, opened) = oneshot::channel();
        let life = tokio::spawn(live(host, opening, report, closing.clone()));
        (Self { closing, life, ui }, opened)
    }

    pub(crate) async fn close(self) -> Vec<Diagnostic> {
        self.closing.cancel();
        let lost = self.life.await.ok().flatten();
        lost.iter()
            .map(|failure| Diagnostic::error(notice::ROUTE_LOST, failure))
            .chain(self.ui.take_warnings())
            .collect()
    }
}

async fn live(
    host: Host,
    opening: Opening,
    report: oneshot::Sender<Result<Results, Failure>>,
    closing: CancellationToken,
) -> Option<Failure> {
    let mut tunnel = match Tunnel::open(vec![opening.cluster.clone()], 0, &host.program) {
        Ok(tunnel) => tunnel,
        Err(failure) => return report.send(Err(failure)).ok().and(None),
    };
    host.observer.opening(&tunnel);
    let mut lost = None;
    let serving = async {
        let proven = opening.interrupted.run_until_cancelled(prove(&tunnel, &opening)).await;
        let proven = proven.unwrap_or_else(|| Err(Failure::unreachable("Terraform was interrupted")));
        let _guard = match proven.and_then(|results| Ok((results, guard(&host, &tunnel)?))) {
            Ok((results, guard)) => report.send(Ok(results)).map(|()| guard).ok(),
            Err(failure) => return drop(report.send(Err(failure))),
        };
        loop {
            // The client learns of the failure only when `event` is dropped.
            let event = tunnel.next_event().await;
            if event.terraform && (host.protection.stop_client)(host.terraform, event.socket_inode) {
                if lost.is_none() {
                    notice::route_lost(host.terraform, &event.failure);
                    lost = Some(event.failure.clone());
                }
            } else if lost.is_none() {
                opening.ui.warn(&event.failure.one_line());
            }
        }
    };
    closing.run_until_cancelled(serving).await;
    tunnel.close().await;
    lost
}

fn guard(host: &Host, tunnel: &Tunnel) -> Result<Guard, Failure> {
    (host.protection.guard)(host.terraform, &host.program, tunnel)
        .map_err(|error| Failure::rejected(format!("cannot start the process that guards the state: {error}")))
}

async fn prove(tunnel: &Tunnel, Opening { cluster, wait, .. }: &Opening) -> Result<Results, Failure> {
    let deadline = Instant::now() + *wait;
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
    loop {
        let proof = cluster.prove().await;
        let Some(failure) = proof.failure else { break };
        // A new access entry takes a while to count. A hop's refusal is not tried again: that could lock an account.
        let is_final = failure.kind == FailureKind::Invalid || (failure.kind == FailureKind::Denied && !proof.reached);
        if is_final || Instant::now() >= deadline {
            return Err(failure);
        }
        tracing::info!("waiting for `{}`: {failure}", cluster.name());
        backoff.wait().await;
    }
    let (server, credential) = tokio::try_join!(cluster.server(), cluster.credential())?;
    if !server.impersonation.headers().is_empty() {
        return Err(Failure::invalid("the kubeconfig's user acts `as` another, which a provider block cannot express")
            .with_hint("use a context without `as`, or wrap Terraform in `kreach run`"));
    }
    Ok(schema::results(tunnel, cluster.name(), &server, credential.as_ref()))
}
