//! Stops a command before it can act on a failure.
//!
//! After one interrupt Terraform finishes what it is doing, and its helm provider then takes the failed connection to
//! mean that the release is gone. After a second it cancels that work, saves its state and releases its lock. The two
//! must be apart, or they count as one, and must reach Terraform itself and not just a script around it.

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
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);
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
        let mut progress: HashMap<Pid, (usize, Instant)> = HashMap::new();
        while started.elapsed() < GIVE_UP_AFTER {
            let table = processes::running();
            processes::add_descendants(&mut family, &table);
            family.retain(|pid| table.iter().any(|process| process.pid == *pid));
            if family.is_empty() {
                return;
            }
            for pid in &family {
                let (sent, last) = progress.entry(*pid).or_insert((0, Instant::now()));
                if let Some((_, signal)) = ESCALATION.get(*sent).filter(|(after, _)| last.elapsed() >= *after) {
                    let _ = kill(*pid, *signal);
                    (*sent, *last) = (*sent + 1, Instant::now());
                }
            }
            sleep(POLL).await;
        }
    }
}
