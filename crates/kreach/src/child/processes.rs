//! Reads the process table. A table that cannot be read is an error, and never an empty one.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use nix::libc::{EMFILE, ENFILE};
use nix::unistd::Pid;

/// Enough to read a file of /proc, or to run `ps`.
const SPARE_FILES: usize = 8;

static SPARE: Mutex<Vec<File>> = Mutex::new(Vec::new());

#[derive(Debug, Clone, Copy)]
pub(crate) struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub is_suspended: bool,
}

/// Sets files aside, so that a command can still be stopped when connections have taken all the others.
pub(crate) fn reserve_files() {
    let files = std::iter::repeat_with(|| File::open("/dev/null")).take(SPARE_FILES).flatten().collect();
    *SPARE.lock().unwrap_or_else(PoisonError::into_inner) = files;
}

fn with_spare_files<T>(read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match read() {
        Err(error) if is_out_of_files(&error) => {
            SPARE.lock().unwrap_or_else(PoisonError::into_inner).clear();
            let outcome = read();
            reserve_files();
            outcome
        }
        outcome => outcome,
    }
}

fn is_out_of_files(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE))
}

/// Every process that has not exited.
pub(crate) fn running() -> io::Result<Vec<Process>> {
    if cfg!(target_os = "linux") {
        return ids()?.into_iter().filter_map(|pid| find(pid).transpose()).collect();
    }
    let listing = ps(&["-A", "-o", "pid=,stat=,ppid=,pgid="])?;
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(parse).collect())
}

/// The ids of all processes. Known on Linux only.
pub(crate) fn ids() -> io::Result<Vec<Pid>> {
    let names: Vec<_> = with_spare_files(|| std::fs::read_dir("/proc")?.map(|entry| Ok(entry?.file_name())).collect())?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).map(Pid::from_raw).collect())
}

/// `None` if it has exited.
pub(crate) fn find(pid: Pid) -> io::Result<Option<Process>> {
    if !cfg!(target_os = "linux") {
        return Ok(running()?.into_iter().find(|process| process.pid == pid));
    }
    match read(pid, "stat") {
        // The name in brackets may hold anything, brackets too.
        Ok(stat) => {
            Ok(String::from_utf8_lossy(&stat).rsplit_once(") ").and_then(|(_, rest)| parse(&format!("{pid} {rest}"))))
        }
        Err(error) if is_out_of_files(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

/// False while that is not known.
pub(crate) fn has_exited(pid: Pid) -> bool {
    matches!(find(pid), Ok(None))
}

/// From a line that starts `PID STATE PARENT GROUP`.
fn parse(line: &str) -> Option<Process> {
    let [pid, state, parent, group, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let id = |text: &str| text.parse().ok().map(Pid::from_raw);
    let process =
        Process { pid: id(pid)?, parent: id(parent)?, group: id(group)?, is_suspended: state.starts_with('T') };
    (!state.starts_with('Z')).then_some(process)
}

/// Adds to `family` every process of `table` that descends from one in it.
pub(crate) fn add_descendants(family: &mut Vec<Pid>, table: &[Process]) {
    while let Some(found) =
        table.iter().find(|process| family.contains(&process.parent) && !family.contains(&process.pid))
    {
        family.push(found.pid);
    }
}

/// Its parent, and then that one's, and so on.
pub(crate) fn ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    let parent = |pid: &Pid| find(*pid).ok().flatten().map(|process| process.parent).filter(|pid| pid.as_raw() > 0);
    std::iter::successors(parent(&pid), parent)
}

/// The last part of the path that it was started by.
pub(crate) fn program_name(pid: Pid) -> String {
    let path = describe(pid, "cmdline", &["-o", "comm="]);
    path.split(['\0', '\n']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default().to_owned()
}

/// The first 15 bytes of the name of the file that it runs, which is quick to read. Known on Linux only.
pub(crate) fn short_name(pid: Pid) -> String {
    String::from_utf8_lossy(&read(pid, "comm").unwrap_or_default()).trim_end().to_owned()
}

/// Text that holds the variables that it was started with. Empty for another user's process.
pub(crate) fn environment(pid: Pid) -> String {
    describe(pid, "environ", &["-Eww", "-o", "command="])
}

/// The entries of its `cmdline` or `environ`. Known on Linux only.
pub(crate) fn list(pid: Pid, proc_file: &str) -> io::Result<Vec<OsString>> {
    let bytes = read(pid, proc_file)?;
    let entries = bytes.strip_suffix(b"\0").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(entries.split(|byte| *byte == 0).map(|entry| OsString::from_vec(entry.to_vec())).collect())
}

/// Where its `cwd` or `exe` leads. Known on Linux only.
pub(crate) fn link(pid: Pid, proc_file: &str) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/{proc_file}"))
}

/// Known on Linux only.
pub(crate) fn holds_socket(pid: Pid, inode: u32) -> bool {
    let wanted = PathBuf::from(format!("socket:[{inode}]"));
    let mut files = with_spare_files(|| {
        Ok(std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|file| file.path()).collect::<Vec<_>>())
    })
    .into_iter()
    .flatten();
    files.any(|file| std::fs::read_link(file).is_ok_and(|link| link == wanted))
}

/// Known on Linux only.
pub(crate) fn holder_of_socket(inode: u32) -> Option<Pid> {
    // Clients are among the youngest processes.
    ids().ok()?.into_iter().rev().find(|pid| holds_socket(*pid, inode))
}

fn describe(pid: Pid, proc_file: &str, ps_options: &[&str]) -> String {
    let bytes = if cfg!(target_os = "linux") {
        read(pid, proc_file)
    } else {
        ps(&[ps_options, &["-p", &pid.to_string()]].concat())
    };
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

fn read(pid: Pid, proc_file: &str) -> io::Result<Vec<u8>> {
    with_spare_files(|| std::fs::read(format!("/proc/{pid}/{proc_file}")))
}

fn ps(options: &[&str]) -> io::Result<Vec<u8>> {
    let output = with_spare_files(|| std::process::Command::new("/bin/ps").args(options).output())?;
    if output.status.success() { Ok(output.stdout) } else { Err(io::Error::other("ps failed")) }
}
