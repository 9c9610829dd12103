//! Process IDs, and where the process table comes from.

pub use nix::unistd::Pid;

#[cfg(target_os = "macos")]
pub use super::libproc::{holds_socket, ids};
#[cfg(target_os = "linux")]
pub use super::procfs::*;
pub use super::spare_files::reserve_files;
#[cfg(target_os = "macos")]
pub use crate::sysinfo_table::*;

pub fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

pub fn number(pid: Pid) -> u32 {
    pid.as_raw().cast_unsigned()
}

/// It changes when the parent exits.
pub fn parent() -> Pid {
    Pid::parent()
}
