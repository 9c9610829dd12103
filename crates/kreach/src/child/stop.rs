//! Stops a command before it can act on a failure.
//!
//! One interrupt is not enough: Terraform then finishes what it is doing, and its helm provider takes the failed
//! connection to mean that the release is gone. A second, some time later, cancels that work, but makes Terraform exit
//! while it may be writing its state. So the providers that talk to the cluster are killed first. Terraform treats that
//! as an error and keeps their resources, and one interrupt then lets it stop the rest, save and unlock in good order.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep};

use super::processes::{self, Process};
use super::terraform;

const ESCALATION: [(Duration, Signal); 4] = [
    (Duration::ZERO, Signal::SIGINT),
    (Duration::from_millis(300), Signal::SIGINT),
    (Duration::from_secs(5), Signal::SIGTERM),
    (Duration::from_secs(10), Signal::SIGKILL),
];
/// A process that outlasts even SIGKILL belongs to another user, or is stuck in the kernel.
const GIVE_UP_AFTER: Duration = Duration::from_secs(80);
/// A Terraform that the user has interrupted already exits in this time, and so is spared a second interrupt.
const TERRAFORM_HEAD_START: Duration = Duration::from_secs(3);
/// How long Terraform gets to wind down its other providers after the first interrupt.
const TERRAFORM_GRACE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

/// Processes to stop, together with any that they go on to start.
pub(crate) struct Victims(pub Vec<Pid>);

impl Victims {
    /// A command, its descendants, its process group if it leads one, and any Terraform that uses its tunnel.
    pub(crate) fn command(pid: Pid, tunnel_folder: &Path) -> Self {
        let group = processes::running().into_iter().filter(|process| process.group == pid);
        Self(group.map(|process| process.pid).chain([pid]).chain(terraform::running(tunnel_folder)).collect())
    }

    /// Returns when all of them have exited.
    pub(crate) async fn stop(self) {
        let (mut family, started) = (self.0, Instant::now());
        let (mut terraforms, mut progress) = (Vec::new(), HashMap::new());
        while started.elapsed() < GIVE_UP_AFTER {
            let table = processes::running();
            processes::add_descendants(&mut family, &table);
            let living: Vec<_> = table.iter().filter(|process| family.contains(&process.pid)).collect();
            if living.is_empty() {
                return;
            }
            family = living.iter().map(|process| process.pid).collect();

            terraforms.extend(living.iter().filter_map(|process| terraform::terraform_of(process)));
            kill_families(
                family.iter().copied().filter(|pid| terraform::uses_cluster(*pid) == Some(true)).collect(),
                &table,
            );

            terraforms.retain(|pid| family.contains(pid));
            let saving_state = !terraforms.is_empty() && started.elapsed() < TERRAFORM_GRACE;
            for pid in family.iter().filter(|pid| !terraforms.contains(pid) || started.elapsed() > TERRAFORM_HEAD_START)
            {
                let (sent, last) = progress.entry(*pid).or_insert((0, Instant::now()));
                let is_due = |after| last.elapsed() >= after && (*sent == 0 || !saving_state);
                if let Some((_, signal)) = ESCALATION.get(*sent).filter(|(after, _)| is_due(*after)) {
                    let _ = kill(*pid, *signal);
                    (*sent, *last) = (*sent + 1, Instant::now());
                }
            }
            sleep(POLL).await;
        }
    }
}

/// Kills the cluster provider of this Terraform that holds the socket, or all of them if its holder is not known.
/// Terraform then fails as it does on any error, and so needs no interrupt. Returns whether any was killed.
pub(crate) fn stop_cluster_provider(parent: Pid, socket_inode: Option<u32>) -> bool {
    let (table, mut family) = (processes::running(), vec![parent]);
    processes::add_descendants(&mut family, &table);
    let holder = socket_inode.and_then(|inode| family.into_iter().find(|pid| processes::holds_socket(*pid, inode)));
    let is_doomed = |pid: &Pid| holder.is_none_or(|it| it == *pid) && terraform::uses_cluster(*pid) == Some(true);
    let children = table.iter().filter(|process| process.parent == parent).map(|process| process.pid);
    let doomed: Vec<_> = children.filter(is_doomed).collect();
    let any = !doomed.is_empty();
    kill_families(doomed, &table);
    any
}

fn kill_families(mut doomed: Vec<Pid>, table: &[Process]) {
    processes::add_descendants(&mut doomed, table);
    for pid in doomed {
        let _ = kill(pid, Signal::SIGKILL);
    }
}
