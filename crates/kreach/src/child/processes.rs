//! Reads the process table.

use nix::unistd::Pid;

#[derive(Debug, Clone, Copy)]
pub(super) struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
}

/// Every process that has not exited.
pub(super) fn running() -> Vec<Process> {
    let parse = |line: &str| {
        let [pid, state, parent, group, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let id = |text: &str| text.parse().ok().map(Pid::from_raw);
        Some(Process { pid: id(pid)?, parent: id(parent)?, group: id(group)? }).filter(|_| !state.starts_with('Z'))
    };
    table().iter().filter_map(|line| parse(line)).collect()
}

/// Lines that start `PID STATE PARENT GROUP`.
fn table() -> Vec<String> {
    if cfg!(target_os = "linux") {
        let line = |entry: std::fs::DirEntry| {
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // The name in brackets may hold anything, brackets too.
            Some(format!("{} {}", entry.file_name().to_str()?, String::from_utf8_lossy(&stat).rsplit_once(") ")?.1))
        };
        return std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(line).collect();
    }
    let listing = std::process::Command::new("/bin/ps").args(["-A", "-o", "pid=,stat=,ppid=,pgid="]).output();
    String::from_utf8_lossy(&listing.map(|listing| listing.stdout).unwrap_or_default())
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Adds to `family` every process of `table` that descends from one in it.
pub(super) fn add_descendants(family: &mut Vec<Pid>, table: &[Process]) {
    while let Some(found) =
        table.iter().find(|process| family.contains(&process.parent) && !family.contains(&process.pid))
    {
        family.push(found.pid);
    }
}

/// The last part of the path that it was started by.
pub(super) fn program_name(pid: Pid) -> String {
    let path = describe(pid, "cmdline", &["-o", "comm="]);
    path.split(['\0', '\n']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default().to_owned()
}

/// Text that holds the variables that it was started with. Empty for another user's process.
pub(super) fn environment(pid: Pid) -> String {
    describe(pid, "environ", &["-Eww", "-o", "command="])
}

fn describe(pid: Pid, proc_file: &str, ps_options: &[&str]) -> String {
    let bytes = if cfg!(target_os = "linux") {
        std::fs::read(format!("/proc/{pid}/{proc_file}"))
    } else {
        std::process::Command::new("/bin/ps")
            .args(ps_options)
            .args(["-p", &pid.to_string()])
            .output()
            .map(|ps| ps.stdout)
    };
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// Known on Linux only.
pub(super) fn holds_socket(pid: Pid, inode: u32) -> bool {
    let wanted = std::path::PathBuf::from(format!("socket:[{inode}]"));
    let mut files = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.any(|file| std::fs::read_link(file.path()).is_ok_and(|link| link == wanted))
}
