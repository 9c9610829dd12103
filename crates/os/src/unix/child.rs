//! How a child process is started, and what it inherits.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};

use super::{terminal, user};
use crate::pid::{self, Pid};

/// The soft and hard limits on open files that kreach was started with.
static FILE_LIMITS: OnceLock<(rlim_t, rlim_t)> = OnceLock::new();

/// Whether a backslash in a command line takes the next character literally.
pub const BACKSLASH_ESCAPES: bool = true;

/// Runs the program that a shell would run for this name or path.
pub fn command(program: impl AsRef<OsStr>) -> tokio::process::Command {
    tokio::process::Command::new(program)
}

/// Has the user's shell run a line.
pub fn in_shell(line: &str) -> tokio::process::Command {
    let mut shell = command(user::shell());
    shell.arg("-c").arg(line);
    shell
}

/// The same for a line that is one program, which then takes the shell's place.
pub fn exec_in_shell(line: &str) -> tokio::process::Command {
    in_shell(&format!("exec {line}"))
}

/// Each connection takes a file or more, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    if let Ok(now) = getrlimit(Resource::RLIMIT_NOFILE) {
        let (soft, hard) = *FILE_LIMITS.get_or_init(|| now);
        // macOS refuses more than the second, whatever its hard limit says.
        let _ = [65_536, 10_240]
            .iter()
            .any(|wanted| setrlimit(Resource::RLIMIT_NOFILE, hard.min(*wanted).max(soft), hard).is_ok());
    }
}

/// Starts a child under the limit that kreach was started with, since programs that use select() break above it.
pub fn spawn_with_original_limits(command: &mut tokio::process::Command) -> io::Result<tokio::process::Child> {
    let _ = FILE_LIMITS.get().map(|&(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard));
    let spawned = command.spawn();
    raise_file_limit();
    spawned
}

/// Puts the child in a process group of its own, which the terminal's signals do not reach.
pub fn own_group(command: &mut Command) {
    command.process_group(0);
}

/// For the user's own command. Returns whether it got a group of its own, to which every signal must be passed on.
pub fn own_group_unless_at_terminal(command: &mut Command) -> bool {
    let is_unattended = terminal::controlling().is_none();
    if is_unattended {
        own_group(command);
    }
    is_unattended
}

/// Makes a running child and its descendants a group, on a system that cannot do that as it starts one.
pub fn track_descendants(_: &tokio::process::Child) {}

/// Sets the name that the child sees as its first argument.
pub fn set_name(command: &mut Command, name: impl AsRef<OsStr>) {
    command.arg0(name);
}

/// Keeps a helper program alive through the Ctrl-C that is meant for the user's command.
pub fn shield_from_interrupts(command: &mut Command) {
    if own_group_unless_at_terminal(command) {
        return;
    }
    // It may need the terminal for a PIN, so it has to stay in the foreground group.
    #[expect(unsafe_code, reason = "std cannot set a child's signal dispositions")]
    // SAFETY: `signal` is async-signal-safe, and installs no handler.
    unsafe {
        command.pre_exec(|| {
            signal(Signal::SIGINT, SigHandler::SigIgn)?;
            signal(Signal::SIGQUIT, SigHandler::SigIgn)?;
            Ok(())
        });
    }
}

/// Keeps the files that this process inherited, other than the standard three, from its own children.
#[expect(unsafe_code, reason = "std cannot name a descriptor that it does not own")]
pub fn withhold_inherited_files() {
    use nix::libc::{F_SETFD, FD_CLOEXEC, fcntl};
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for descriptor in open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|number| *number > 2) {
        // SAFETY: this only sets a flag, and fails harmlessly on a descriptor that is closed.
        unsafe { fcntl(descriptor, F_SETFD, FD_CLOEXEC) };
    }
}

/// `None` once it has been waited for.
pub fn pid(child: &tokio::process::Child) -> Option<Pid> {
    child.id().map(pid::pid)
}

/// As a shell reports it: the child's own code, or 128 plus the signal that ended it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
