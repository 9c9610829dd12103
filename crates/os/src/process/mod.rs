//! Reads the process table. A table that cannot be read is an error, and never an empty one.

#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(unreachable_pub, reason = "on Linux only its test uses it"))]
mod portable;
#[cfg(target_os = "linux")]
mod procfs;
mod spare_files;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub use nix::unistd::Pid;
#[cfg(not(target_os = "linux"))]
pub use portable::*;
#[cfg(target_os = "linux")]
pub use procfs::*;
pub use spare_files::reserve_files;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub is_suspended: bool,
}

/// How a process was started, and where it works now.
#[derive(Debug, PartialEq, Eq)]
pub struct Launch {
    pub program: PathBuf,
    pub folder: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: BTreeMap<OsString, OsString>,
}

pub fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed())
}

pub fn number(pid: Pid) -> u32 {
    pid.as_raw().cast_unsigned()
}

pub fn current() -> Pid {
    Pid::this()
}

pub fn parent() -> Pid {
    Pid::parent()
}

/// Whether it is the process that adopts orphans, or no process at all.
pub fn is_init(pid: Pid) -> bool {
    pid.as_raw() <= 1
}

/// False while that is not known.
pub fn has_exited(pid: Pid) -> bool {
    matches!(find(pid), Ok(None))
}

/// Adds to `family` every process of `table` that descends from one in it.
pub fn add_descendants(family: &mut Vec<Pid>, table: &[Process]) {
    while let Some(found) =
        table.iter().find(|process| family.contains(&process.parent) && !family.contains(&process.pid))
    {
        family.push(found.pid);
    }
}

/// Its parent, and then that one's, and so on.
pub fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| find(*pid).ok().flatten().map(|process| process.parent).filter(|pid| pid.as_raw() > 0);
    std::iter::successors(parent(&pid), parent)
}

/// The last part of the path that it was started by.
pub fn program_name(pid: Pid) -> String {
    let path = arguments(pid).into_iter().next().unwrap_or_default();
    path.to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned()
}

pub fn holder_of_socket(inode: u32) -> Option<Pid> {
    // Clients are among the youngest processes.
    ids().ok()?.into_iter().rev().find(|pid| holds_socket(*pid, inode))
}

fn variables(entries: &[OsString]) -> BTreeMap<OsString, OsString> {
    let split = |entry: &OsString| {
        let at = entry.as_bytes().iter().position(|byte| *byte == b'=')?;
        let (name, value) = entry.as_bytes().split_at(at);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    entries.iter().filter_map(split).collect()
}
