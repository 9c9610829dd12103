//! A second process that stops the child if kreach is killed.
//!
//! It holds a copy of the listening socket, so that until the child has stopped its connections wait instead of being
//! refused. The kernel's parent-death signal would not do: it is one signal, to one process, after the port has closed.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use kreach_reach::Tunnel;
use nix::unistd::Pid;

use super::Victims;
use crate::error::Result;

/// Dropping it dismisses the guard.
pub(crate) struct Guard(std::process::Child);

impl Guard {
    pub(crate) fn start(program: &Path, tunnel: &Tunnel) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        let mut command = Command::new(program);
        command.arg("__guard").arg(tunnel.folder()).process_group(0);
        command.stdin(Stdio::piped()).stdout(tunnel.listener().try_clone()?).stderr(Stdio::null()).spawn().map(Self)
    }

    pub(crate) fn watch(&mut self, child: Pid) {
        if let Some(Err(error)) = self.0.stdin.as_mut().map(|pipe| write!(pipe, "{child}")) {
            crate::output::warning(format!("the command will not be stopped if kreach is killed: {error}"));
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    folder: PathBuf,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        // Only kreach holds the other end, so this returns when kreach has gone.
        let mut child = String::new();
        io::stdin().read_to_string(&mut child)?;
        if let Ok(pid @ 2..) = child.parse() {
            Victims::command(Pid::from_raw(pid), &self.folder).stop().await;
        }
        Tunnel::sweep_beside(&self.folder);
        Ok(ExitCode::SUCCESS)
    }
}
