//! The process table on other systems, through sysinfo. Its functions are those of `procfs`, and a test on Linux
//! compares the two.

use std::ffi::OsString;
use std::io;

use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::spare_files::with_spare_files;
use super::{Launch, Pid, Process, pid};

pub fn running() -> io::Result<Vec<Process>> {
    with_spare_files(|| {
        let table = read(ProcessesToUpdate::All, ProcessRefreshKind::nothing());
        // sysinfo reports no errors, so a table that lacks this very process stands for one.
        if table.process(sysinfo::Pid::from_u32(std::process::id())).is_none() {
            return Err(io::Error::last_os_error());
        }
        Ok(table.processes().values().filter_map(describe).collect())
    })
}

/// sysinfo reads the details of every process, which is too slow for a caller that asks many times a second.
pub fn ids() -> io::Result<Vec<Pid>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn find(pid: Pid) -> io::Result<Option<Process>> {
    Ok(running()?.into_iter().find(|process| process.pid == pid))
}

pub fn arguments(pid: Pid) -> Vec<OsString> {
    inspect(pid, |process| Some(process.cmd().to_vec())).unwrap_or_default()
}

pub fn environment(pid: Pid) -> Vec<OsString> {
    inspect(pid, |process| Some(process.environ().to_vec())).unwrap_or_default()
}

pub fn short_name(pid: Pid) -> String {
    inspect(pid, |process| Some(process.name().to_string_lossy().chars().take(15).collect())).unwrap_or_default()
}

pub fn launch(pid: Pid) -> io::Result<Launch> {
    let launch = inspect(pid, |process| {
        Some(Launch {
            program: process.exe()?.to_owned(),
            folder: process.cwd()?.to_owned(),
            arguments: process.cmd().to_vec(),
            environment: super::variables(process.environ()),
        })
    });
    launch.ok_or_else(|| io::Error::other(format!("cannot inspect process {pid}")))
}

/// Only Linux names a socket by its inode.
pub fn holds_socket(_: Pid, _: u32) -> bool {
    false
}

fn describe(process: &sysinfo::Process) -> Option<Process> {
    let id = pid(process.pid().as_u32());
    let described = Process {
        pid: id,
        parent: pid(process.parent().map_or(0, sysinfo::Pid::as_u32)),
        group: nix::unistd::getpgid(Some(id)).ok()?,
        is_suspended: process.status() == ProcessStatus::Stop,
    };
    (process.status() != ProcessStatus::Zombie).then_some(described)
}

fn inspect<T>(pid: Pid, pick: impl FnOnce(&sysinfo::Process) -> Option<T>) -> Option<T> {
    let id = sysinfo::Pid::from_u32(super::number(pid));
    let always = UpdateKind::Always;
    let details = ProcessRefreshKind::nothing().with_cmd(always).with_environ(always).with_exe(always).with_cwd(always);
    pick(read(ProcessesToUpdate::Some(&[id]), details).process(id)?)
}

fn read(which: ProcessesToUpdate<'_>, details: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(which, true, details.without_tasks());
    system
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::super::procfs;
    use super::*;

    #[test]
    fn it_describes_a_process_as_procfs_does() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo; read line"]).env("SAMPLE", "a=b").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let id = pid(child.id());

        assert_eq!(find(id).unwrap(), procfs::find(id).unwrap());
        assert_eq!(launch(id).unwrap(), procfs::launch(id).unwrap());
        assert_eq!(launch(id).unwrap().environment[std::ffi::OsStr::new("SAMPLE")], "a=b");
        assert_eq!(arguments(id), procfs::arguments(id));
        assert_eq!(environment(id), procfs::environment(id));
        assert_eq!(short_name(id), procfs::short_name(id));
        assert!(ids().is_err() && !holds_socket(id, 1));

        child.wait().unwrap();
        assert_eq!(find(id).unwrap(), None);
    }
}
