//! The process table on Linux. It is read by hand because sysinfo reports an unreadable /proc as an empty one.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::spare_files::{is_out_of_files, with_spare_files};
use super::split_variable;
use crate::pid::Pid;
use crate::records::{Launch, Process};

/// Every process that has not exited.
pub fn running() -> io::Result<Vec<Process>> {
    ids()?.into_iter().filter_map(|pid| find(pid).transpose()).collect()
}

/// The IDs of all processes, which is cheap enough to ask many times a second.
pub fn ids() -> io::Result<Vec<Pid>> {
    let names: Vec<_> = with_spare_files(|| std::fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name())).collect())?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).map(Pid::from_raw).collect())
}

/// `None` if it has exited.
pub fn find(pid: Pid) -> io::Result<Option<Process>> {
    match read(pid, "stat") {
        Ok(stat) => Ok(parse_stat(pid, &String::from_utf8_lossy(&stat))),
        Err(error) if is_out_of_files(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

/// The line starts `PID (NAME) STATE PARENT GROUP`, and the name may hold anything, brackets too.
fn parse_stat(pid: Pid, stat: &str) -> Option<Process> {
    let (_, fields) = stat.rsplit_once(") ")?;
    let [state, parent, group, ..] = fields.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let id = |text: &str| text.parse().ok().map(Pid::from_raw);
    let process = Process { pid, parent: id(parent)?, group: id(group)?, is_suspended: state.starts_with('T') };
    (!state.starts_with('Z')).then_some(process)
}

/// Empty if it has exited.
pub fn arguments(pid: Pid) -> Vec<OsString> {
    entries(&read(pid, "cmdline").unwrap_or_default())
}

/// The `NAME=VALUE` entries that it was started with. Empty for another user's process.
pub fn environment(pid: Pid) -> Vec<OsString> {
    entries(&read(pid, "environ").unwrap_or_default())
}

/// The first 15 bytes of the name of the file that it runs, which is quick to read.
pub fn short_name(pid: Pid) -> String {
    String::from_utf8_lossy(&read(pid, "comm").unwrap_or_default()).trim_end().to_owned()
}

/// Fails unless all of it can be read.
pub fn launch(pid: Pid) -> io::Result<Launch> {
    let whole = |name| match read(pid, name)? {
        bytes if bytes.ends_with(b"\0") => Ok(entries(&bytes)),
        _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
    };
    let link = |name| std::fs::read_link(format!("/proc/{pid}/{name}"));
    Ok(Launch {
        environment: whole("environ")?.iter().filter_map(|entry| split_variable(entry)).collect(),
        arguments: whole("cmdline")?,
        program: link("exe")?,
        folder: link("cwd")?,
    })
}

pub fn holds_socket(pid: Pid, inode: u32) -> bool {
    let wanted = PathBuf::from(format!("socket:[{inode}]"));
    let list = || Ok(std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|file| file.path()).collect());
    let files: Vec<_> = with_spare_files(list).unwrap_or_default();
    files.iter().any(|file| std::fs::read_link(file).is_ok_and(|link| link == wanted))
}

fn entries(list: &[u8]) -> Vec<OsString> {
    let entries = list.split_inclusive(|byte| *byte == 0);
    entries.map(|entry| OsStr::from_bytes(entry.strip_suffix(b"\0").unwrap_or(entry)).to_owned()).collect()
}

fn read(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    with_spare_files(|| std::fs::read(format!("/proc/{pid}/{name}")))
}
