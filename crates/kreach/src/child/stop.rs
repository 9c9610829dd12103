//! Stops a command before it can act on a failure.
//!
//! One interrupt is not enough: Terraform then finishes what it is doing, and its helm provider takes the failed
//! connection to mean that the release is gone. A second, some time later, cancels that work, but makes Terraform exit
//! while it may be writing its state. So the providers that talk to the cluster are killed first. Terraform treats that
//! as an error and keeps their resources, and one interrupt then lets it stop the rest, save and unlock in good order.

use std::collections::HashMap;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, tcgetpgrp};
use tokio::time::{Instant, sleep};

use super::processes::{self, Process};

const ESCALATION: [(Duration, Signal); 4] = [
    (Duration::ZERO, Signal::SIGINT),
    (Duration::from_millis(300), Signal::SIGINT),
    (Duration::from_secs(5), Signal::SIGTERM),
    (Duration::from_secs(10), Signal::SIGKILL),
];
/// A process that outlasts even SIGKILL belongs to another user, or is stuck in the kernel.
const GIVE_UP_AFTER: Duration = Duration::from_secs(80);
/// The providers that read `KUBE_CONFIG_PATH`, and so may be waiting on the route.
const CLUSTER_PROVIDERS: [&str; 3] = ["helm", "kubernetes", "kubectl"];
/// How long Terraform gets to wind down its other providers after the first interrupt.
const TERRAFORM_GRACE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

/// Processes to stop, together with any that they go on to start.
pub(crate) struct Victims(Vec<Pid>);

impl Victims {
    /// A command, its descendants, and its process group if it leads one.
    pub(crate) fn command(pid: Pid) -> Self {
        let group = processes::running().into_iter().filter(|process| process.group == pid && process.pid != pid);
        Self(group.map(|process| process.pid).chain([pid]).collect())
    }

    /// The job of a shell that holds this socket; failing that its foreground job; failing that all its jobs.
    pub(crate) fn job_of(shell: Pid, socket_inode: Option<u32>) -> Self {
        let (table, mut family) = (processes::running(), vec![shell]);
        processes::add_descendants(&mut family, &table);
        let jobs: Vec<Process> = table.into_iter().filter(|process| family[1..].contains(&process.pid)).collect();
        let holder =
            jobs.iter().find(|process| socket_inode.is_some_and(|inode| processes::holds_socket(process.pid, inode)));
        let group = holder.map(|process| process.group).or_else(|| tcgetpgrp(crate::terminal::controlling()?).ok());
        Self(
            jobs.iter()
                .filter(|process| group.is_none_or(|group| group == process.group))
                .map(|process| process.pid)
                .collect(),
        )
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

            let mut doomed = Vec::new();
            for process in living {
                if let Some(provider) = processes::program_name(process.pid).strip_prefix("terraform-provider-") {
                    terraforms.push(process.parent);
                    doomed
                        .extend(CLUSTER_PROVIDERS.iter().any(|name| provider.starts_with(name)).then_some(process.pid));
                }
            }
            processes::add_descendants(&mut doomed, &table);
            for pid in doomed {
                let _ = kill(pid, Signal::SIGKILL);
            }

            terraforms.retain(|pid| family.contains(pid));
            let saving_state = !terraforms.is_empty() && started.elapsed() < TERRAFORM_GRACE;
            for pid in &family {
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
