//! Stops a Terraform whose connection has failed, and leaves every other client of the tunnel running.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use kreach_net::Failure;
use kreach_os::process::{self, Pid};
use kreach_os::socket::SharedListener;
use kreach_reach::Tunnel;
use kreach_reach::tunnel::RouteEvent;
use tokio_util::task::AbortOnDropHandle;

use super::clients::{Clients, lock};
use crate::child::guard::Guard;
use crate::child::{StopTargets, terraform};
use kreach_console::output::{self, Warnings};
use kreach_console::signals::Signals;

const POLL: Duration = Duration::from_millis(100);

/// Who starts the tunnel's clients.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Started {
    /// They share kreach's terminal.
    ByKreach,
    Elsewhere,
}

#[derive(Clone)]
pub struct Protector {
    pub(super) clients: Arc<Clients>,
    started: Started,
    tunnel_folder: PathBuf,
    needed_files: Arc<[PathBuf]>,
    stopping: Arc<Mutex<HashMap<Pid, Shared<BoxFuture<'static, ()>>>>>,
}

impl Protector {
    /// Call it once the tunnel has written its files.
    pub fn new(tunnel: &Tunnel, started: Started) -> Self {
        let clients = Clients::new();
        tunnel.look_up_clients_with(clients.clone());
        let needed_files = tunnel.needed_files().into();
        Self { clients, started, tunnel_folder: tunnel.folder().to_owned(), needed_files, stopping: Arc::default() }
    }

    /// Keeps a failure from Terraform until that has been stopped, and warns of any other. Returns at once.
    pub fn handle(&self, event: RouteEvent, warnings: &mut Warnings) {
        let affected = if event.terraform { self.affected_by(&event) } else { Vec::new() };
        if affected.is_empty() {
            return warnings.warn(event.failure.one_line());
        }
        let stopped = self.stop(affected, &event.failure);
        tokio::spawn(async move {
            stopped.await;
            drop(event);
        });
    }

    fn affected_by(&self, event: &RouteEvent) -> Vec<Pid> {
        if let Some(provider) = event.socket_inode.and_then(|inode| self.clients.holder(inode)) {
            return vec![provider.terraform];
        }
        let mut affected = terraform::affected(&self.tunnel_folder, event.socket_inode).unwrap_or_default();
        if event.socket_inode.is_none() {
            let running = self.clients.connected().into_iter().filter(|provider| !process::has_exited(provider.pid));
            affected.extend(running.map(|provider| provider.terraform));
        }
        affected
    }

    /// Starts to stop each of them that is not being stopped already. The future ends when all have exited.
    pub fn stop(&self, terraforms: Vec<Pid>, reason: &Failure) -> impl Future<Output = ()> + use<> {
        let line = format!("stopping Terraform, so that it cannot act on this: {}", reason.one_line());
        let mut stopping = lock(&self.stopping);
        stopping.retain(|pid, _| !process::has_exited(*pid));
        let mut stops = Vec::new();
        for terraform in terraforms {
            let stop = stopping.entry(terraform).or_insert_with(|| {
                output::warning(&line);
                if self.started == Started::Elsewhere {
                    kreach_provider::tell_terraforms_user(terraform, &format!("kreach: {line}"));
                }
                tokio::spawn(StopTargets::terraforms(vec![terraform]).stop()).map(drop).boxed().shared()
            });
            stops.push(stop.clone());
        }
        join_all(stops).map(drop)
    }

    pub(super) fn is_stopping(&self, terraform: Pid) -> bool {
        lock(&self.stopping).contains_key(&terraform)
    }

    /// Stops every Terraform that uses the tunnel, and waits for those that were being stopped already.
    pub async fn stop_all(&self, reason: &Failure) {
        let mut all = self.users().unwrap_or_else(|_| self.clients.terraforms());
        all.extend(lock(&self.stopping).keys().filter(|pid| !process::has_exited(**pid)));
        self.stop(all, reason).await;
    }

    /// A script that is cancelled dies at once, while the Terraform that it started still needs the route to wind down.
    /// A signal ends the wait by stopping Terraform.
    pub async fn outlast(&self, signals: &mut Signals) {
        let none_left = || self.users().is_ok_and(|terraforms| terraforms.is_empty());
        if none_left() {
            return;
        }
        output::note("keeping the route up until Terraform has exited; press Ctrl-C to stop it");
        let exited = async {
            while !none_left() {
                tokio::time::sleep(POLL * 2).await;
            }
        };
        tokio::select! {
            () = exited => {}
            _ = signals.next() => self.stop_all(&Failure::unreachable("kreach is closing the route")).await,
        }
    }

    /// The running Terraforms that were given the tunnel's kubeconfig, or have connected through it.
    fn users(&self) -> std::io::Result<Vec<Pid>> {
        let mut users = terraform::running(&self.tunnel_folder)?;
        users.extend(self.clients.terraforms().into_iter().filter(|pid| !process::has_exited(*pid)));
        Ok(users)
    }

    /// Without these files a provider fails before it connects, where the proxy cannot protect it.
    pub(super) fn check_files(&self) -> Result<(), Failure> {
        match self.needed_files.iter().find(|file| !file.exists()) {
            Some(file) => Err(Failure::missing(format!("{} was removed while kreach was running", file.display()))
                .with_hint("start kreach again")),
            None => Ok(()),
        }
    }

    /// Until the result is dropped, the Terraforms that connect are stopped if kreach is killed or loses its files.
    /// It is for those that kreach did not start, which no other guard knows of.
    pub fn guard_visitors(&self, program: &Path, tunnel: &Tunnel) -> std::io::Result<AbortOnDropHandle<()>> {
        process::reserve_files();
        let guarding = self.clone().guard(program.to_owned(), tunnel.listener().try_clone()?);
        Ok(AbortOnDropHandle::new(tokio::spawn(guarding)))
    }

    async fn guard(self, program: PathBuf, listener: SharedListener) {
        loop {
            self.clients.newcomer.notified().await;
            let guard = listener.try_clone().and_then(|copy| Guard::start_with(&program, &self.tunnel_folder, copy));
            let warn = |error| output::warning(format!("Terraform will not be stopped if kreach is killed: {error}"));
            let mut guard = guard.map_err(warn).ok();
            let mut watched = Vec::new();
            loop {
                let (exited, mut living): (Vec<_>, Vec<_>) =
                    self.clients.terraforms().into_iter().partition(|pid| process::has_exited(*pid));
                exited.into_iter().for_each(|pid| self.clients.forget(pid));
                living.sort();
                if living.is_empty() {
                    break;
                }
                if let Some(guard) = guard.as_mut().filter(|_| living != watched) {
                    guard.watch_terraforms(&living);
                }
                if let Err(failure) = self.check_files() {
                    self.stop(living.clone(), &failure).await;
                }
                watched = living;
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// Whether any Terraform has come through the tunnel.
    pub fn has_served_terraform(&self) -> bool {
        self.clients.has_ever_connected()
    }
}
