//! Stops a command before it can act on a failure.
//!
//! One interrupt is not enough: Terraform then finishes what it is doing, and its helm provider takes the failed
//! connection to mean that the release is gone. A second, some time later, cancels that work, but makes Terraform exit
//! while it may be writing its state. So the providers that talk to the cluster are killed first. Terraform treats that
//! as an error and keeps their resources, and one interrupt then lets it stop the rest, save and unlock in good order.
//! Nothing else is signalled until then, because Terraform may be writing to any of it.
//!
//! Windows cannot interrupt one process. There Terraform is left to finish its other work, however long that takes.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use kreach_os::process::{self, Pid, Process};
use kreach_os::signal::Signal;
use tokio::time::{Instant, sleep};

use super::terraform;
use super::wrappers::{self, Wrappers};

/// Each signal, and how long after the one before it is sent.
const ESCALATION: [(Duration, Signal); 4] = [
    (Duration::ZERO, Signal::INTERRUPT),
    (Duration::from_millis(300), Signal::INTERRUPT),
    (Duration::from_secs(5), Signal::TERMINATE),
    (Duration::from_secs(10), Signal::KILL),
];
/// A process that outlasts even SIGKILL belongs to another user, or is stuck in the kernel.
const GIVE_UP_AFTER: Duration = Duration::from_secs(100);
/// A Terraform that the user has interrupted already exits in this time, and so is spared a second interrupt.
const TERRAFORM_HEAD_START: Duration = Duration::from_secs(3);
/// How long Terraform gets to wind down its other providers after the first interrupt.
const TERRAFORM_GRACE: Duration = Duration::from_secs(60);
/// For `tee` to write Terraform's last lines, and for a script's EXIT trap.
const CLEAN_UP_TIME: Duration = Duration::from_secs(2);
const READ_OUTPUT_EVERY: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(20);

/// Processes to stop, together with any that they go on to start.
#[derive(Default)]
pub struct StopTargets {
    family: Vec<Pid>,
    /// Whatever is in this process group belongs to the family too.
    group: Option<Pid>,
    terraforms: Vec<Pid>,
    /// The program whose connection has failed.
    client: Option<Pid>,
    wrappers: Wrappers,
    signalled: HashMap<Pid, Progress>,
}

struct Progress {
    signals_sent: usize,
    last_sent: Instant,
}

impl StopTargets {
    /// A command, its descendants, its process group if it leads one, and any Terraform that uses its tunnel.
    pub fn command(pid: Pid, tunnel_folder: &Path) -> Self {
        let terraforms = terraform::running(tunnel_folder).unwrap_or_default();
        let family = std::iter::once(pid).chain(terraforms.clone()).collect();
        Self { family, group: Some(pid), terraforms, ..Self::default() }
    }

    /// These Terraforms, and nothing that is around them.
    pub fn terraforms(terraforms: Vec<Pid>) -> Self {
        Self { family: terraforms.clone(), terraforms, ..Self::default() }
    }

    /// Whatever started the holder of this socket is a wrapper, whether or not it is a shell.
    pub fn with_client(self, socket_inode: Option<u32>) -> Self {
        Self { client: socket_inode.and_then(process::holder_of_socket), ..self }
    }

    /// Returns when all of them have exited.
    pub async fn stop(mut self) {
        let started = Instant::now();
        let mut output_read = started;
        let mut clean_up_ends = None;
        while started.elapsed() < GIVE_UP_AFTER || !(Signal::CAN_INTERRUPT || self.terraforms.is_empty()) {
            let Ok(table) = process::running() else {
                sleep(POLL).await;
                continue;
            };
            self.update(&table);
            if self.family.is_empty() {
                return;
            }
            self.suspend_wrappers(&table, clean_up_ends.is_none());
            let providers = self.family.iter().copied().filter(|pid| terraform::uses_cluster(*pid) == Some(true));
            kill_families(providers.collect(), &table);

            if !self.terraforms.is_empty() {
                if Signal::CAN_INTERRUPT && started.elapsed() > TERRAFORM_HEAD_START {
                    let most = if started.elapsed() < TERRAFORM_GRACE { 1 } else { ESCALATION.len() };
                    self.escalate(self.terraforms.clone(), most);
                }
                if output_read.elapsed() > READ_OUTPUT_EVERY {
                    self.wrappers.let_read(&self.terraforms).await;
                    output_read = Instant::now();
                }
            } else if let Some(client) = self.client {
                self.escalate(vec![client], ESCALATION.len());
            } else if self.wrappers.end() {
                clean_up_ends = Some(Instant::now() + CLEAN_UP_TIME);
            } else if clean_up_ends.is_none_or(|end| Instant::now() > end) {
                self.escalate(self.family.clone(), ESCALATION.len());
            }
            sleep(POLL).await;
        }
        self.kill_blindly();
    }

    fn update(&mut self, table: &[Process]) {
        let in_group = table.iter().filter(|process| Some(process.group) == self.group);
        self.family.extend(in_group.map(|process| process.pid));
        process::add_descendants(&mut self.family, table);
        let living: Vec<_> = table.iter().filter(|process| self.family.contains(&process.pid)).collect();
        self.family = living.iter().map(|process| process.pid).collect();

        self.terraforms.extend(living.iter().filter_map(|process| terraform::terraform_of(process)));
        self.terraforms = self.family.iter().copied().filter(|pid| self.terraforms.contains(pid)).collect();
        self.client = self.client.filter(|client| self.family.contains(client));
    }

    /// `with_shells` takes every shell for a wrapper, since any of its commands may be a client.
    fn suspend_wrappers(&mut self, table: &[Process], with_shells: bool) {
        let mut within_clients: Vec<_> = self.terraforms.iter().copied().chain(self.client).collect();
        let ancestors: Vec<_> = within_clients.iter().flat_map(|client| process::ancestors(*client)).collect();
        process::add_descendants(&mut within_clients, table);
        for pid in self.family.iter().copied().filter(|pid| !within_clients.contains(pid)) {
            if !self.wrappers.contains(pid) && (ancestors.contains(&pid) || (with_shells && wrappers::is_shell(pid))) {
                self.wrappers.suspend(pid);
            }
        }
    }

    /// Sends each process its next signal if that is due, up to `most` in all.
    fn escalate(&mut self, processes: Vec<Pid>, most: usize) {
        for pid in processes {
            let progress = self.signalled.entry(pid).or_insert(Progress { signals_sent: 0, last_sent: Instant::now() });
            if !Signal::CAN_INTERRUPT {
                Signal::KILL.send(pid);
            } else if let Some((after, signal)) = ESCALATION[..most].get(progress.signals_sent)
                && progress.last_sent.elapsed() >= *after
            {
                signal.send(pid);
                progress.signals_sent += 1;
                progress.last_sent = Instant::now();
            }
        }
    }

    /// The last resort, for when the process table has stayed unreadable.
    fn kill_blindly(&self) {
        if let Some(group) = self.group {
            Signal::KILL.send_to_group(group);
        }
        kill_families(self.family.clone(), &[]);
    }
}

/// Kills the cluster provider of this Terraform that holds the socket, or all of them if its holder is not known.
/// Terraform then fails as it does on any error, and so needs no interrupt. Returns whether any was killed.
pub fn stop_cluster_provider(parent: Pid, socket_inode: Option<u32>) -> bool {
    let Ok(table) = process::running() else {
        // Its providers cannot be found, so Terraform is killed. A stale lock does less harm than a lost release.
        return Signal::KILL.send(parent);
    };
    let mut family = vec![parent];
    process::add_descendants(&mut family, &table);
    let holder = socket_inode.and_then(|inode| family.into_iter().find(|pid| process::holds_socket(*pid, inode)));
    let is_doomed = |pid: &Pid| holder.is_none_or(|it| it == *pid) && terraform::uses_cluster(*pid) == Some(true);
    let children = table.iter().filter(|process| process.parent == parent).map(|process| process.pid);
    let doomed: Vec<_> = children.filter(is_doomed).collect();
    let any = !doomed.is_empty();
    kill_families(doomed, &table);
    any
}

fn kill_families(mut doomed: Vec<Pid>, table: &[Process]) {
    process::add_descendants(&mut doomed, table);
    for pid in doomed {
        Signal::KILL.send(pid);
    }
}
