//! Keeps the scripts and programs around a client from acting while that client is being stopped.
//!
//! No signal ends a wrapper safely. Ended first, it takes Terraform's output pipe with it or passes the signal on, and
//! Terraform dies with its state locked. Left running, it starts its next step as soon as Terraform has exited. So
//! wrappers are suspended until their clients have gone, and only then ended.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::sleep;

use super::processes;

const SHELLS: [&str; 9] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "fish", "busybox"];
/// Scripts trap INT and TERM and then carry on. None traps this one, and bash still runs its EXIT trap.
const ENDS_A_SHELL: Signal = Signal::SIGVTALRM;
const READING_TIME: Duration = Duration::from_millis(50);
const SIGNAL_DELIVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Wrappers(Vec<Pid>);

impl Wrappers {
    pub(super) fn suspend(&mut self, pid: Pid) {
        if !self.contains(pid) {
            let _ = kill(pid, Signal::SIGSTOP);
            self.0.push(pid);
        }
    }

    pub(super) fn contains(&self, pid: Pid) -> bool {
        self.0.contains(&pid)
    }

    /// Lets a wrapper that collects Terraform's output empty the pipe, on which Terraform would otherwise block.
    /// Terraform is suspended meanwhile, so that the wrapper cannot see it exit.
    pub(super) async fn let_read(&self, terraforms: &[Pid]) {
        let readers: Vec<_> = self.0.iter().copied().filter(|pid| !is_shell(*pid)).collect();
        if readers.is_empty() {
            return;
        }
        signal_all(terraforms, Signal::SIGSTOP);
        sleep(SIGNAL_DELIVERY).await;
        let is_suspended = |pid: &Pid| matches!(processes::find(*pid), Ok(Some(process)) if process.is_suspended);
        if terraforms.iter().all(is_suspended) {
            signal_all(&readers, Signal::SIGCONT);
            sleep(READING_TIME).await;
            signal_all(&readers, Signal::SIGSTOP);
        }
        signal_all(terraforms, Signal::SIGCONT);
    }

    /// Returns whether there were any.
    pub(super) fn end(&mut self) -> bool {
        let all = std::mem::take(&mut self.0);
        for pid in &all {
            let _ = kill(*pid, if is_shell(*pid) { ENDS_A_SHELL } else { Signal::SIGKILL });
        }
        signal_all(&all, Signal::SIGCONT);
        !all.is_empty()
    }
}

pub(super) fn is_shell(pid: Pid) -> bool {
    SHELLS.contains(&processes::program_name(pid).trim_start_matches('-'))
}

fn signal_all(processes: &[Pid], signal: Signal) {
    for pid in processes {
        let _ = kill(*pid, signal);
    }
}
