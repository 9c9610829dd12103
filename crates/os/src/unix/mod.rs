//! Linux and macOS.

pub mod child;
pub mod files;
pub(crate) mod folders;
mod interfaces;
pub mod ipc;
#[cfg(target_os = "macos")]
mod libproc;
pub(crate) mod process;
#[cfg(target_os = "linux")]
mod procfs;
pub mod signal;
#[cfg(target_os = "linux")]
mod sock_diag;
pub(crate) mod socket;
mod spare_files;
pub mod terminal;
pub mod user;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[cfg(any(test, target_os = "macos"))]
pub(crate) use spare_files::with_spare_files;

#[cfg(any(test, target_os = "macos"))]
pub(crate) fn group_of(pid: crate::pid::Pid) -> Option<crate::pid::Pid> {
    nix::unistd::getpgid(Some(pid)).ok()
}

/// The process table itself says that here.
#[cfg(any(test, target_os = "macos"))]
pub(crate) fn has_suspended(_: crate::pid::Pid) -> bool {
    false
}

pub(crate) fn split_variable(entry: &OsStr) -> Option<(OsString, OsString)> {
    let at = entry.as_bytes().iter().position(|byte| *byte == b'=')?;
    let (name, value) = entry.as_bytes().split_at(at);
    Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
}
