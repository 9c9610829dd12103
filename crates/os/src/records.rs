//! What every system reports about a process or a socket.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::pid::Pid;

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

pub struct Owner<User> {
    pub user: User,
    /// [`process::holds_socket`](crate::process::holds_socket) finds the socket by this. Only on Linux is it an inode;
    /// elsewhere it is the ID of the process that holds the socket.
    pub inode: u32,
}

pub struct LocalAddress {
    pub interface: String,
    pub address: IpAddr,
}
