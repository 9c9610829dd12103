//! Reads the process table. A table that cannot be read is an error, and never an empty one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use crate::system::process::*;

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

pub fn current() -> Pid {
    pid(std::process::id())
}

/// Whether it is the process that adopts orphans, or no process at all.
pub fn is_init(pid: Pid) -> bool {
    number(pid) <= 1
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
    let parent = |pid: &Pid| find(*pid).ok().flatten().map(|process| process.parent).filter(|pid| number(*pid) > 0);
    std::iter::successors(parent(&pid), parent)
}

/// The last part of the path that it was started by, without `.exe`.
pub fn program_name(pid: Pid) -> String {
    crate::paths::program_name(Path::new(&arguments(pid).into_iter().next().unwrap_or_default()))
}

pub fn holder_of_socket(inode: u32) -> Option<Pid> {
    // Clients are among the youngest processes.
    ids().ok()?.into_iter().rev().find(|pid| holds_socket(*pid, inode))
}

pub(crate) fn variables(entries: &[OsString]) -> BTreeMap<OsString, OsString> {
    entries.iter().filter_map(|entry| crate::system::split_variable(entry)).collect()
}
