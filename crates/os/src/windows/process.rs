//! What sysinfo does not tell about processes.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};

use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_ACCESS_RIGHTS};

use super::{checked, owned};
use crate::pid::{Pid, number, pid};

/// The IDs of all processes, which is cheap enough to ask many times a second.
pub fn ids() -> io::Result<Vec<Pid>> {
    let mut entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    // SAFETY: the snapshot is new and stays open, and `entry` states its own size.
    unsafe {
        let snapshot = owned(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0))?;
        checked(Process32FirstW(snapshot.as_raw_handle(), &mut entry))?;
        let mut ids = vec![pid(entry.th32ProcessID)];
        while Process32NextW(snapshot.as_raw_handle(), &mut entry) != 0 {
            ids.push(pid(entry.th32ProcessID));
        }
        Ok(ids)
    }
}

/// Here a socket is known by its holder's ID.
pub fn holds_socket(pid: Pid, inode: u32) -> bool {
    number(pid) == inode
}

/// Windows has no limit on open files to run into.
pub fn reserve_files() {}

pub(super) fn open(pid: Pid, rights: PROCESS_ACCESS_RIGHTS) -> io::Result<OwnedHandle> {
    // SAFETY: the call takes no pointer, and its handle is new.
    unsafe { owned(OpenProcess(rights, 0, number(pid))) }
}
