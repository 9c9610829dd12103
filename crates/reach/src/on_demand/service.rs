//! The tunnel's own process: it holds the port, answers on the private socket, and ends when idle.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use kreach_cluster::Cluster;
use kreach_cluster::source::Credential;
use kreach_input::Ui;
use kreach_net::{Failure, FailureKind};
use kreach_os::ipc;
use kreach_os::lock;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::fault::route_fault;
use super::login_variables::LoginVariables;
use super::record::{ADDRESS, Record};
use super::tunnel_lock::TunnelLock;
use super::wire::{Activity, Address, Reply, Request};
use super::{POLL, StateFolder, backups, local};
use crate::Tunnel;
use crate::tunnel::{RouteEvent, RouteEventKind, control};

const API_VERSION: &str = "client.authentication.k8s.io/v1";
const TICK: Duration = Duration::from_secs(1);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Call [`Service::close`] on every way out.
pub struct Service {
    tunnel: Tunnel,
    shared: Arc<Shared>,
    tunnel_lock: TunnelLock,
}

struct Shared {
    record: Record,
    cluster: Arc<Cluster>,
    started: Timestamp,
    /// By the wall clock, so that a laptop's sleep counts as idle.
    used: Mutex<Timestamp>,
    stop: CancellationToken,
}

impl Service {
    /// Takes the port, but connects no hop.
    pub async fn open(state: StateFolder, ui: Arc<dyn Ui>, program: &Path) -> Result<Self, Failure> {
        let tunnel_lock = TunnelLock::take(state).await?;
        backups::remove_old();
        let record = tunnel_lock.state.migrated_record().await?;
        let cluster = tunnel_lock.unless_revoked(record.pin.cluster(ui, record.identity())).await?;
        cluster.pin_plugin(record.pin.plugin().cloned());
        let password = record.proxy_password.clone().into();
        let tunnel = Tunnel::open_with(vec![cluster.clone()], record.port, program, password).map_err(|failure| {
            let command = record.pin.merge_command();
            failure.with_hint(format!("if another program has the port, end it or move with `{command}`"))
        })?;
        let now = Timestamp::now();
        let shared = Shared { record, cluster, started: now, used: now.into(), stop: CancellationToken::new() };
        Ok(Self { tunnel, shared: shared.into(), tunnel_lock })
    }

    /// Proves the route, and only then opens the socket on which plugins find this tunnel.
    pub async fn start(&self) -> Result<ipc::Listener, Failure> {
        self.tunnel_lock
            .unless_revoked(async { self.shared.cluster.prove().await.failure.map_or(Ok(()), Err) })
            .await?;
        let listener = ipc::listen(&self.socket()).map_err(local)?;
        let address = Address {
            socket: self.socket(),
            pid: std::process::id(),
            protects_terraform: true,
            login_variables: Some(LoginVariables::current()),
        };
        self.tunnel_lock.state.write(ADDRESS, &address)?;
        self.shared.touch();
        Ok(listener)
    }

    fn socket(&self) -> PathBuf {
        self.tunnel.folder().join("demand")
    }

    pub fn tunnel(&self) -> &Tunnel {
        &self.tunnel
    }

    /// Whether no client has needed the tunnel for its idle time, and so none holds a credential from it.
    pub fn is_idle(&self) -> bool {
        Timestamp::now() > self.shared.ends()
    }

    /// Serves until there is a reason to end, and returns it.
    pub async fn serve(&mut self, listener: ipc::Listener, mut warn: impl FnMut(String)) -> &'static str {
        self.serve_with(listener, |event| warn(event.failure.one_line())).await
    }

    /// The same, for a caller that must act on each [`RouteEvent`] before its client does.
    pub async fn serve_with(&mut self, listener: ipc::Listener, mut handle: impl FnMut(RouteEvent)) -> &'static str {
        let mut requests = JoinSet::new();
        let mut ticks = tokio::time::interval(TICK);
        let reason = loop {
            tokio::select! {
                biased;
                () = self.shared.stop.cancelled() => break "it was asked to stop",
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(requests.spawn(self.shared.clone().answer(stream, self.tunnel.connections()))),
                    Err(_) => sleep(POLL).await,
                },
                Some(_) = requests.join_next() => {}
                event = self.tunnel.next_event() => {
                    let is_final =
                        event.kind == RouteEventKind::RouteLost && event.failure.kind != FailureKind::Unreachable;
                    handle(event);
                    // The next call starts afresh, with a terminal to ask on and its own environment.
                    if is_final {
                        break "its route cannot come back unaided";
                    }
                }
                _ = ticks.tick() => {
                    if self.tunnel.connections() > 0 || !requests.is_empty() {
                        self.shared.touch();
                    } else if self.is_idle() {
                        break "it was idle";
                    }
                    if self.tunnel_lock.is_revoked() {
                        break "it was asked to stop";
                    }
                    if !self.socket().exists() {
                        break "its socket was removed";
                    }
                }
            }
        };
        drop(listener);
        // Lets the client whose request ended the tunnel read its answer.
        sleep(Duration::from_millis(200)).await;
        reason
    }

    pub async fn close(self) {
        self.tunnel.close().await;
    }
}

impl Shared {
    fn touch(&self) {
        *lock(&self.used) = Timestamp::now();
    }

    fn ends(&self) -> Timestamp {
        lock(&self.used).checked_add(self.record.idle()).unwrap_or(Timestamp::MAX)
    }

    async fn answer(self: Arc<Self>, mut stream: ipc::Stream, connections: usize) -> std::io::Result<()> {
        let reply = match control::read_request(&mut stream).await? {
            Request::CredentialV1 { stamp, .. } if stamp != self.record.stamp() => Reply::Outdated,
            Request::CredentialV1 { client, terraform, .. } => {
                self.touch();
                self.cluster.review_credential(client, terraform).await;
                let credential = timeout(LOGIN_TIMEOUT, self.credential()).await.ok().flatten();
                credential.map_or(Reply::LogIn, |credential| Reply::Credential(credential.to_exec_json(API_VERSION)))
            }
            Request::KeepV1(json) => {
                if let Ok(credential) =
                    Credential::from_exec_json(secrecy::ExposeSecret::expose_secret(&json).as_bytes())
                {
                    self.cluster.keep_credential(credential).await;
                }
                Reply::Done
            }
            Request::StatusV1 => Reply::Status(Activity {
                pid: std::process::id(),
                started: self.started,
                connections,
                ends: self.ends(),
                fault: route_fault(&self.cluster),
            }),
            Request::StopV1 => {
                self.stop.cancel();
                Reply::Done
            }
        };
        control::send(&mut stream, &reply).await
    }

    /// The kubeconfig's own plugin may want a terminal, so it is left to the caller to run.
    async fn credential(&self) -> Option<Credential> {
        // Renewing reads the kubeconfig again, and would run a plugin that has been added to it.
        if matches!(self.record.pin.has_same_plugin(&self.cluster).await, Ok(false)) {
            return None;
        }
        match self.record.pin.plugin() {
            Some(_) => self.cluster.held_credential().await,
            None => self.cluster.credential().await.ok()?,
        }
    }
}
