//! The process table on macOS and Windows, through sysinfo. A test on Linux compares it with `procfs`.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use crate::environment;
use crate::pid::{self, Pid};
use crate::records::{Launch, Process};
use crate::system::{group_of, has_suspended, split_variable, with_spare_files};

pub fn running() -> io::Result<Vec<Process>> {
    let table = read_with_self(ProcessesToUpdate::All)?;
    Ok(table.processes().values().filter_map(|process| describe(process, &table)).collect())
}

/// `None` if it has exited.
pub fn find(pid: Pid) -> io::Result<Option<Process>> {
    let this = id(pid::current());
    let wanted = if id(pid) == this { vec![this] } else { vec![this, id(pid)] };
    let mut table = read_with_self(ProcessesToUpdate::Some(&wanted))?;
    if let Some(parent) = table.process(id(pid)).and_then(sysinfo::Process::parent) {
        table.refresh_processes_specifics(ProcessesToUpdate::Some(&[parent]), false, basics());
    }
    Ok(table.process(id(pid)).and_then(|process| describe(process, &table)))
}

pub fn arguments(pid: Pid) -> Vec<OsString> {
    inspect(pid, basics().with_cmd(UpdateKind::Always), |process| Some(process.cmd().to_vec())).unwrap_or_default()
}

pub fn environment(pid: Pid) -> Vec<OsString> {
    let details = basics().with_environ(UpdateKind::Always);
    inspect(pid, details, |process| Some(process.environ().to_vec())).unwrap_or_default()
}

/// The first 15 letters of the name of the file that it runs.
pub fn short_name(pid: Pid) -> String {
    let name = inspect(pid, basics(), |process| Some(environment::program_name(Path::new(process.name()))));
    name.unwrap_or_default().chars().take(15).collect()
}

pub fn launch(pid: Pid) -> io::Result<Launch> {
    let always = UpdateKind::Always;
    let details = basics().with_cmd(always).with_environ(always).with_exe(always).with_cwd(always);
    let launch = inspect(pid, details, |process| {
        Some(Launch {
            program: process.exe()?.to_owned(),
            folder: process.cwd()?.to_owned(),
            arguments: process.cmd().to_vec(),
            environment: process.environ().iter().filter_map(|entry| split_variable(entry)).collect(),
        })
    });
    launch.ok_or_else(|| io::Error::other(format!("cannot inspect process {pid}")))
}

fn describe(process: &sysinfo::Process, table: &System) -> Option<Process> {
    let pid = pid::pid(process.pid().as_u32());
    // Windows goes on naming a parent that has exited, though a stranger may have its ID by now. A start of 0 is unknown.
    let may_be_parent = |parent: &sysinfo::Process| (1..=process.start_time()).contains(&parent.start_time());
    let parent = process.parent().filter(|parent| cfg!(unix) || table.process(*parent).is_some_and(may_be_parent));
    let described = Process {
        pid,
        parent: pid::pid(parent.map_or(0, sysinfo::Pid::as_u32)),
        group: group_of(pid)?,
        is_suspended: process.status() == ProcessStatus::Stop || has_suspended(pid),
    };
    (process.status() != ProcessStatus::Zombie).then_some(described)
}

fn inspect<T>(pid: Pid, details: ProcessRefreshKind, pick: impl FnOnce(&sysinfo::Process) -> Option<T>) -> Option<T> {
    pick(read(ProcessesToUpdate::Some(&[id(pid)]), details).process(id(pid))?)
}

/// sysinfo reports no errors, so a table that lacks this very process stands for one.
fn read_with_self(which: ProcessesToUpdate<'_>) -> io::Result<System> {
    with_spare_files(|| {
        let table = read(which, basics());
        if table.process(id(pid::current())).is_some() { Ok(table) } else { Err(io::Error::last_os_error()) }
    })
}

fn read(which: ProcessesToUpdate<'_>, details: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(which, true, details);
    system
}

fn basics() -> ProcessRefreshKind {
    ProcessRefreshKind::nothing().without_tasks()
}

fn id(pid: Pid) -> sysinfo::Pid {
    sysinfo::Pid::from_u32(pid::number(pid))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::process;
    use crate::tests::Sleeper;

    #[test]
    fn it_describes_a_process_as_procfs_does() {
        let sleeper = Sleeper::start();
        let pid = sleeper.pid();
        assert_eq!(find(pid).unwrap(), process::find(pid).unwrap());
        assert!(running().unwrap().contains(&find(pid).unwrap().unwrap()));
        assert_eq!(launch(pid).unwrap(), process::launch(pid).unwrap());
        assert_eq!(arguments(pid), process::arguments(pid));
        assert_eq!(environment(pid), process::environment(pid));
        assert_eq!(short_name(pid), process::short_name(pid));
        drop(sleeper);
        assert_eq!(find(pid).unwrap(), None);
    }
}
