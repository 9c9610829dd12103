//! A second process that stops the child if kreach is killed.
//!
//! It holds a copy of the listening socket, so that until the child has stopped its connections wait instead of being
//! refused. The kernel's parent-death signal would not do: it is one signal, to one process, after the port has closed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use kreach_os::process::{self, Pid};
use kreach_os::socket::SharedListener;
use kreach_reach::Tunnel;

use super::StopTargets;
use kreach_console::error::Result;

const COMMAND: &str = "command";
const TERRAFORMS: &str = "terraforms";

/// Dropping it dismisses the guard.
pub struct Guard(std::process::Child);

impl Guard {
    pub fn start(program: &Path, tunnel: &Tunnel) -> io::Result<Self> {
        Self::start_with(program, tunnel.folder(), tunnel.listener().try_clone()?)
    }

    pub fn start_with(program: &Path, tunnel_folder: &Path, listener: SharedListener) -> io::Result<Self> {
        process::reserve_files();
        let mut command = Command::new(program);
        command.arg("__guard").arg(tunnel_folder);
        kreach_os::child::own_group(&mut command);
        command.stdin(Stdio::piped()).stdout(listener).stderr(Stdio::null()).spawn().map(Self)
    }

    pub fn watch(&mut self, child: Pid) {
        self.tell(COMMAND, &[child]);
    }

    /// For Terraforms that kreach did not start. Each call replaces the last.
    pub fn watch_terraforms(&mut self, terraforms: &[Pid]) {
        self.tell(TERRAFORMS, terraforms);
    }

    fn tell(&mut self, kind: &str, processes: &[Pid]) {
        let ids: Vec<_> = processes.iter().map(Pid::to_string).collect();
        let line = format!("{kind} {}\n", ids.join(" "));
        if let Some(Err(error)) = self.0.stdin.as_mut().map(|pipe| pipe.write_all(line.as_bytes())) {
            kreach_console::output::warning(format!("the command will not be stopped if kreach is killed: {error}"));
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
pub struct Args {
    folder: PathBuf,
}

impl Args {
    pub async fn run(self) -> Result {
        // Only kreach holds the other end, so this returns when kreach has gone.
        let last_line = io::stdin().lines().map_while(std::result::Result::ok).last().unwrap_or_default();
        let mut words = last_line.split_whitespace();
        let kind = words.next();
        let ids: Vec<_> = words.filter_map(|word| word.parse().ok().filter(|id| *id > 1)).map(process::pid).collect();
        match (kind, &ids[..]) {
            (Some(COMMAND), [child]) => StopTargets::command(*child, &self.folder).stop().await,
            (Some(TERRAFORMS), _) => StopTargets::terraforms(ids).stop().await,
            _ => {}
        }
        Tunnel::sweep_beside(&self.folder);
        Ok(ExitCode::SUCCESS)
    }
}
