//! Runs the user's command as if kreach were not in between.
//!
//! With a terminal, the child stays in kreach's process group, so that Ctrl-C, Ctrl-Z and pipelines work as usual; the
//! terminal signals it directly, and passing Ctrl-C on would deliver it twice. Without one, the child gets a group of
//! its own and every signal is passed on, so it arrives once whether it was sent to kreach or to kreach's group.

pub mod guard;
mod stop;
pub mod terraform;
mod wrappers;

use std::io;
use std::process::ExitCode;

use kreach_os::child;
use kreach_os::process::Pid;
pub use stop::{StopTargets, stop_cluster_provider};
use tokio::process::{ChildStderr, ChildStdout, Command};

use kreach_console::error::{Error, Result};
use kreach_console::signals::Signals;

pub struct Child {
    process: tokio::process::Child,
    pid: Pid,
    own_group: bool,
}

impl Child {
    /// Fails with the shell's statuses: 127 if the program is not found, else 126.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let own_group = child::own_group_unless_at_terminal(command.as_std_mut());
        let process = child::spawn_with_original_limits(command).map_err(|error| {
            let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Error::failed(format!("cannot run {}: {error}", command.as_std().get_program().display()))
                .with_hint("check that it is installed, executable and on PATH")
                .with_status(status)
        })?;
        child::track_descendants(&process);
        let pid = child::pid(&process).ok_or_else(|| Error::failed("the command has no process id"))?;
        Ok(Self { process, pid, own_group })
    }

    /// Passes signals on until the child exits. Returns its status, or 128 plus its signal. May be cancelled.
    pub async fn wait(&mut self, signals: &mut Signals) -> io::Result<ExitCode> {
        self.wait_for_status(signals).await.map(ExitCode::from)
    }

    pub async fn wait_for_status(&mut self, signals: &mut Signals) -> io::Result<u8> {
        loop {
            tokio::select! {
                biased;
                status = self.process.wait() => return Ok(child::exit_code(status?)),
                received = signals.next() => {
                    if self.own_group {
                        received.signal.send_to_group(self.pid);
                    } else if !received.typed {
                        received.signal.send(self.pid);
                    }
                }
            }
        }
    }

    /// `None` unless both are pipes.
    pub fn take_output(&mut self) -> Option<(ChildStdout, ChildStderr)> {
        self.process.stdout.take().zip(self.process.stderr.take())
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }
}
