//! Process IDs, and where the process table comes from.

use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::{fmt, io};

use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_ACCESS_RIGHTS};

use super::{checked, owned};
pub use crate::sysinfo_table::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn pid(number: u32) -> Pid {
    Pid(number)
}

pub fn number(pid: Pid) -> u32 {
    pid.0
}

/// It changes when the parent exits.
pub fn parent() -> Pid {
    find(Pid(std::process::id())).ok().flatten().map_or(Pid(0), |process| process.parent)
}

/// The IDs of all processes, which is cheap enough to ask many times a second.
pub fn ids() -> io::Result<Vec<Pid>> {
    let mut entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    // SAFETY: the snapshot is new and stays open, and `entry` states its own size.
    unsafe {
        let snapshot = owned(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0))?;
        checked(Process32FirstW(snapshot.as_raw_handle(), &mut entry))?;
        let mut ids = vec![Pid(entry.th32ProcessID)];
        while Process32NextW(snapshot.as_raw_handle(), &mut entry) != 0 {
            ids.push(Pid(entry.th32ProcessID));
        }
        Ok(ids)
    }
}

/// Here a socket is known by its holder's ID.
pub fn holds_socket(pid: Pid, inode: u32) -> bool {
    pid.0 == inode
}

/// Windows has no limit on open files to run into.
pub fn reserve_files() {}

pub(super) fn open(pid: Pid, rights: PROCESS_ACCESS_RIGHTS) -> io::Result<OwnedHandle> {
    // SAFETY: the call takes no pointer, and its handle is new.
    unsafe { owned(OpenProcess(rights, 0, pid.0)) }
}
