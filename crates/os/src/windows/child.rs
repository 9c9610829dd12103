//! How a child process is started, and what it inherits.

use std::ffi::OsStr;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, STATUS_CONTROL_C_EXIT, SetHandleInformation};
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

use super::signal::Signal;
use super::{job, terminal, user};
use crate::environment;
use crate::pid::{self, Pid};

/// Whether a backslash in a command line takes the next character literally.
pub const BACKSLASH_ESCAPES: bool = false;

/// Runs the program that a shell would run for this name or path. The standard library alone would not find `az.cmd`,
/// but it does quote a batch file's arguments safely.
pub fn command(program: impl AsRef<OsStr>) -> tokio::process::Command {
    let program = Path::new(&program);
    tokio::process::Command::new(environment::find_program(program).as_deref().unwrap_or(program))
}

/// Has cmd.exe run a line.
pub fn in_shell(line: &str) -> tokio::process::Command {
    let mut shell = command(user::command_interpreter());
    shell.args(["/d", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    shell
}

/// No program can take another's place here.
pub fn exec_in_shell(line: &str) -> tokio::process::Command {
    in_shell(line)
}

/// Windows has no such limit.
pub fn raise_file_limit() {}

pub fn spawn_with_original_limits(command: &mut tokio::process::Command) -> io::Result<tokio::process::Child> {
    command.spawn()
}

/// Puts the child in a process group of its own, which Ctrl-C does not reach.
pub fn own_group(command: &mut Command) {
    // The child of a process that has no console would get a new window.
    let window = if terminal::keyboard_and_screen().is_some() { 0 } else { CREATE_NO_WINDOW };
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | window);
}

/// For the user's own command. Ctrl-C cannot be passed on, so it always stays where the console reaches it.
pub fn own_group_unless_at_terminal(_: &mut Command) -> bool {
    false
}

/// Makes a running child and its descendants a group. A batch file's program would otherwise outlive cmd.exe.
pub fn track_descendants(child: &tokio::process::Child) {
    if let Some((leader, handle)) = pid(child).zip(child.raw_handle()) {
        // It fails if the child has exited already.
        let _ = job::create(leader, handle);
    }
}

/// Windows has no name apart from the program's path.
pub fn set_name(_: &mut Command, _: impl AsRef<OsStr>) {}

/// Keeps a helper program alive through the Ctrl-C that is meant for the user's command.
pub fn shield_from_interrupts(command: &mut Command) {
    own_group(command);
}

/// A child inherits this process's standard handles besides those that it is given, and would keep their pipes open.
pub fn withhold_inherited_files() {
    for handle in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: this only clears a flag, and fails harmlessly on a handle that is not open.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}

/// `None` once it has been waited for.
pub fn pid(child: &tokio::process::Child) -> Option<Pid> {
    child.id().map(pid::pid)
}

/// A code that does not fit in a byte becomes 1, since cutting 256 short would make it a success.
pub fn exit_code(status: ExitStatus) -> u8 {
    match status.code() {
        Some(STATUS_CONTROL_C_EXIT) => Signal::INTERRUPT.exit_status(),
        code => code.and_then(|code| code.try_into().ok()).unwrap_or(1),
    }
}
