//! Reads the process table. A table that cannot be read is an error, and never an empty one.

use std::path::Path;

pub use crate::pid::{Pid, current, number, pid};
pub use crate::records::{Launch, Process};
#[cfg(not(target_os = "linux"))]
pub use crate::sysinfo_table::*;
pub use crate::system::process::*;

/// It changes when the parent exits.
pub fn parent() -> Pid {
    #[cfg(unix)]
    return Pid::parent();
    #[cfg(windows)]
    return ancestors(current()).next().unwrap_or(pid(0));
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
