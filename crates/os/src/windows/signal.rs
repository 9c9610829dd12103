//! The nearest that Windows has to signals: console events to catch, and calls that end or suspend a process.

use std::collections::BTreeMap;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::Mutex;
use std::{fmt, io};

use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use tokio::sync::mpsc;
use windows_sys::Win32::Foundation::{HANDLE, NTSTATUS};
use windows_sys::Win32::System::Threading::{PROCESS_SUSPEND_RESUME, PROCESS_TERMINATE, TerminateProcess};

use super::job;
use super::process;
use crate::lock;
use crate::pid::Pid;

/// Windows counts suspensions, so each process is suspended only once. The handle keeps its ID from being reused.
static SUSPENDED: Mutex<BTreeMap<Pid, OwnedHandle>> = Mutex::new(BTreeMap::new());

// What Process Explorer and psutil call. The documented calls take one thread at a time, and miss a new one.
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> NTSTATUS;
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

/// It has its number on Linux, so that exit statuses are the same everywhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal(u8);

impl Signal {
    pub const INTERRUPT: Self = Self(2);
    pub const TERMINATE: Self = Self(15);
    pub const HANG_UP: Self = Self(1);
    pub const KILL: Self = Self(9);
    pub const SUSPEND: Self = Self(19);
    pub const RESUME: Self = Self(18);
    pub const END_SHELL: Self = Self::KILL;

    /// Whether [`Signal::INTERRUPT`] can be sent to one process. Ctrl-C goes only to a whole console.
    pub const CAN_INTERRUPT: bool = false;

    /// Returns whether the process exists, and Windows can do this to it.
    pub fn send(self, pid: Pid) -> bool {
        match self {
            Self::KILL | Self::TERMINATE => process::open(pid, PROCESS_TERMINATE).is_ok_and(|process| {
                // SAFETY: the handle is open.
                unsafe { TerminateProcess(process.as_raw_handle(), self.exit_status().into()) != 0 }
            }),
            Self::SUSPEND => suspend(pid),
            Self::RESUME => lock(&SUSPENDED).remove(&pid).is_some_and(|process| {
                // SAFETY: the handle is open.
                unsafe { NtResumeProcess(process.as_raw_handle()) >= 0 }
            }),
            _ => false,
        }
    }

    /// Returns whether `leader` has a job, and Windows can do this to it.
    pub fn send_to_group(self, leader: Pid) -> bool {
        matches!(self, Self::KILL | Self::TERMINATE) && job::terminate(leader, self.exit_status().into())
    }

    /// The status that a shell reports for a command that this signal ended.
    pub fn exit_status(self) -> u8 {
        128 + self.0
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::INTERRUPT { "Ctrl-C" } else { "the closing of the console" })
    }
}

fn suspend(pid: Pid) -> bool {
    if has_suspended(pid) {
        return true;
    }
    let Ok(process) = process::open(pid, PROCESS_SUSPEND_RESUME) else { return false };
    // SAFETY: the handle is open.
    let is_done = unsafe { NtSuspendProcess(process.as_raw_handle()) } >= 0;
    if is_done {
        lock(&SUSPENDED).insert(pid, process);
    }
    is_done
}

pub(crate) fn has_suspended(pid: Pid) -> bool {
    lock(&SUSPENDED).contains_key(&pid)
}

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    /// The console has sent it to all of its processes, as it always does here.
    pub typed: bool,
}

/// Once caught, Ctrl-C never ends this process again, even after this is dropped. A closed console still does, after
/// about five seconds.
pub struct Caught(mpsc::Receiver<Received>);

impl Caught {
    /// Every event that ends a console's programs.
    pub fn all() -> io::Result<Self> {
        let mut interrupts = ctrl_c()?;
        let mut breaks = ctrl_break()?;
        let mut closings = ctrl_close()?;
        let (sender, receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            loop {
                let signal = tokio::select! {
                    _ = interrupts.recv() => Signal::INTERRUPT,
                    _ = breaks.recv() => Signal::INTERRUPT,
                    _ = closings.recv() => Signal::HANG_UP,
                };
                let _ = sender.try_send(Received { signal, typed: true });
            }
        });
        Ok(Self(receiver))
    }

    /// There are too few events here to choose among.
    pub fn these(_: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        Self::all()
    }

    pub async fn next(&mut self) -> Received {
        match self.0.recv().await {
            Some(received) => received,
            None => std::future::pending().await,
        }
    }
}
