//! Moves the lab into its own network and PID namespaces, so that no packet leaves it and no process outlives it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

const INSIDE: &str = "KREACH_LAB_INSIDE";
/// kreach honours the system-wide ssh_config, so this machine's own is covered up inside the lab.
const START: &str = r#"[ ! -d /etc/ssh ] || mount -t tmpfs tmpfs /etc/ssh; "$@"; exit $?"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Each laptop is a network namespace, joined to the lab by a wire that can drop and delay packets.
    Namespaces,
    /// Everything shares this machine's loopback; only the API server's name is private.
    Loopback,
}

impl Isolation {
    /// Starts this program again inside new namespaces where the kernel allows, and returns there.
    /// `KREACH_LAB_ISOLATION=loopback` declines them. Under `CI` there is no silent fallback.
    pub fn enter() -> Result<Self> {
        if std::env::var_os(INSIDE).is_some() {
            crate::network::bring_up_lab_side()?;
            return Ok(Self::Namespaces);
        }
        if std::env::var("KREACH_LAB_ISOLATION").is_ok_and(|choice| choice == "loopback") {
            return Ok(Self::fall_back("KREACH_LAB_ISOLATION asks for it"));
        }
        match obstacle() {
            Some(reason) if std::env::var_os("CI").is_some() => bail!("CI needs network namespaces, but {reason}"),
            Some(reason) => Ok(Self::fall_back(reason)),
            // The shell is PID 1, so that orphans are reaped and Ctrl-C still ends this program.
            None => Err(unshare()
                .args(["sh", "-c", START, "lab"])
                .arg(std::env::current_exe()?)
                .args(std::env::args_os().skip(1))
                .env(INSIDE, "1")
                .exec())
            .context("cannot start unshare"),
        }
    }

    fn fall_back(reason: &str) -> Self {
        eprintln!(
            "lab: using loopback, because {reason}. The API server's name stays private but its address does not, \
             and packet-level tests are not run (they are listed as ignored)."
        );
        Self::Loopback
    }
}

fn obstacle() -> Option<&'static str> {
    if !unshare().arg("true").stderr(Stdio::null()).status().is_ok_and(|status| status.success()) {
        return Some("this user cannot make namespaces");
    }
    std::fs::File::options().read(true).write(true).open("/dev/net/tun").err().map(|_| "/dev/net/tun cannot be opened")
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        // Keeping the real uid matters: sshd cannot run as a namespace's pretended root.
        command.args(["--user", "--map-current-user", "--keep-caps"]);
    }
    command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
}
