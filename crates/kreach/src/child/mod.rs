//! Runs the user's command as if kreach were not in between.
//!
//! With a terminal, the child stays in kreach's process group, so that Ctrl-C, Ctrl-Z and pipelines work as usual; the
//! terminal signals it directly, and passing Ctrl-C on would deliver it twice. Without one, the child gets a group of
//! its own and every signal is passed on, so it arrives once whether it was sent to kreach or to kreach's group.

pub(crate) mod guard;
pub(crate) mod processes;
mod stop;
pub(crate) mod terraform;
mod wrappers;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;
pub(crate) use stop::{Victims, stop_cluster_provider};
use tokio::process::Command;

use crate::error::{Error, Result};
use crate::signals::Signals;

/// The soft and hard limits on open files that kreach was started with.
static FILE_LIMITS: OnceLock<(rlim_t, rlim_t)> = OnceLock::new();

/// Each connection takes a file or more, and the usual soft limit is 1,024.
pub(crate) fn raise_file_limit() {
    if let Ok(now) = getrlimit(Resource::RLIMIT_NOFILE) {
        let (soft, hard) = *FILE_LIMITS.get_or_init(|| now);
        // macOS refuses more than the second, whatever its hard limit says.
        let _ = [65_536, 10_240]
            .iter()
            .any(|wanted| setrlimit(Resource::RLIMIT_NOFILE, hard.min(*wanted).max(soft), hard).is_ok());
    }
}

pub(crate) struct Child {
    process: tokio::process::Child,
    pid: Pid,
    own_group: bool,
}

impl Child {
    /// Fails with the shell's statuses: 127 if the program is not found, else 126.
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let own_group = crate::terminal::controlling().is_none();
        if own_group {
            command.process_group(0);
        }
        // Programs that use select() break above the limit that they were meant to have.
        let _ = FILE_LIMITS.get().map(|&(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard));
        let spawned = command.spawn();
        raise_file_limit();
        let process = spawned.map_err(|error| {
            let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Error::failed(format!("cannot run {}: {error}", command.as_std().get_program().display()))
                .with_hint("check that it is installed, executable and on PATH")
                .with_status(status)
        })?;
        let pid = process.id().ok_or_else(|| Error::failed("the command has no process id"))?;
        Ok(Self { process, pid: Pid::from_raw(pid.cast_signed()), own_group })
    }

    /// Passes signals on until the child exits. Returns its status, or 128 plus its signal. May be cancelled.
    pub(crate) async fn wait(&mut self, signals: &mut Signals) -> io::Result<ExitCode> {
        loop {
            tokio::select! {
                biased;
                status = self.process.wait() => {
                    let status = status?;
                    return Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8));
                }
                received = signals.next() => {
                    if self.own_group {
                        let _ = killpg(self.pid, received.signal);
                    } else if !received.typed {
                        let _ = kill(self.pid, received.signal);
                    }
                }
            }
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }
}
