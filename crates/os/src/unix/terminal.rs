//! The controlling terminal, and the standard streams of this process and others.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, getpgrp, setsid, tcgetpgrp};

use super::files::NULL_DEVICE;
use crate::pid::Pid;

const TERMINAL: &str = "/dev/tty";

/// What the user types and what they see, even when input and output are redirected.
pub fn keyboard_and_screen() -> Option<(File, File)> {
    controlling().zip(controlling())
}

pub(super) fn controlling() -> Option<File> {
    File::options().read(true).write(true).open(TERMINAL).ok()
}

/// Whether this process has a terminal that it may read from now.
pub fn in_foreground() -> bool {
    controlling().is_some_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// Restores the terminal's modes, echo among them, when it is dropped.
pub struct SavedModes(File, Termios);

impl SavedModes {
    pub fn save() -> Option<Self> {
        let terminal = controlling()?;
        tcgetattr(&terminal).ok().map(|modes| Self(terminal, modes))
    }

    /// Passes every key on as it is typed, Ctrl-C included, and echoes none.
    pub fn make_raw(&self) -> io::Result<()> {
        let mut modes = self.1.clone();
        cfmakeraw(&mut modes);
        Ok(tcsetattr(&self.0, SetArg::TCSANOW, &modes)?)
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        if tcgetpgrp(&self.0) == Ok(getpgrp()) {
            let _ = tcsetattr(&self.0, SetArg::TCSANOW, &self.1);
        }
    }
}

/// The pipe or terminal that another process's errors go to, or else the controlling terminal. Writing never blocks.
pub fn error_stream_of(process: Pid) -> Option<File> {
    let open = |path: &String| File::options().append(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(path).ok();
    // A file would be opened with an offset of its own, and the two writers would overwrite each other.
    let is_stream = |file: &File| file.metadata().is_ok_and(|metadata| !metadata.is_file());
    [format!("/proc/{process}/fd/2"), TERMINAL.into()].iter().filter_map(open).find(is_stream)
}

/// Leaves the terminal's session, and sends all output to `log`. Before that, `farewell` writes the last of stdout.
pub fn detach(log: &Path, farewell: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let log = fs_err::File::create(log)?;
    let nothing = fs_err::File::open(NULL_DEVICE)?;
    setsid()?;
    dup2_stdin(&nothing)?;
    dup2_stderr(&log)?;
    farewell()?;
    Ok(dup2_stdout(&log)?)
}
