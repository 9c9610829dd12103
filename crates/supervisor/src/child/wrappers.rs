//! Keeps the scripts and programs around a client from acting while that client is being stopped.
//!
//! No signal ends a wrapper safely. Ended first, it takes Terraform's output pipe with it or passes the signal on, and
//! Terraform dies with its state locked. Left running, it starts its next step as soon as Terraform has exited. So
//! wrappers are suspended until their clients have gone, and only then ended.

use std::time::Duration;

use kreach_os::process::{self, Pid};
use kreach_os::signal::Signal;
use tokio::time::sleep;

const SHELLS: [&str; 10] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "fish", "busybox", "cmd"];
const READING_TIME: Duration = Duration::from_millis(50);
const SIGNAL_DELIVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Wrappers(Vec<Pid>);

impl Wrappers {
    pub(super) fn suspend(&mut self, pid: Pid) {
        if !self.contains(pid) {
            Signal::SUSPEND.send(pid);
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
        signal_all(terraforms, Signal::SUSPEND);
        sleep(SIGNAL_DELIVERY).await;
        let is_suspended = |pid: &Pid| matches!(process::find(*pid), Ok(Some(process)) if process.is_suspended);
        if terraforms.iter().all(is_suspended) {
            signal_all(&readers, Signal::RESUME);
            sleep(READING_TIME).await;
            signal_all(&readers, Signal::SUSPEND);
        }
        signal_all(terraforms, Signal::RESUME);
    }

    /// Returns whether there were any.
    pub(super) fn end(&mut self) -> bool {
        let all = std::mem::take(&mut self.0);
        for pid in &all {
            let signal = if is_shell(*pid) { Signal::END_SHELL } else { Signal::KILL };
            signal.send(*pid);
        }
        signal_all(&all, Signal::RESUME);
        !all.is_empty()
    }
}

pub(super) fn is_shell(pid: Pid) -> bool {
    SHELLS.contains(&process::program_name(pid).trim_start_matches('-'))
}

fn signal_all(processes: &[Pid], signal: Signal) {
    for pid in processes {
        signal.send(*pid);
    }
}
