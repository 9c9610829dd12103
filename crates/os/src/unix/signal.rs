//! Sends signals to other processes, and catches those that would end this one.

use std::{fmt, io};

use nix::sys::signal::{Signal as Native, kill, killpg};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::mpsc;

use crate::pid::Pid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal(Native);

impl Signal {
    pub const INTERRUPT: Self = Self(Native::SIGINT);
    pub const TERMINATE: Self = Self(Native::SIGTERM);
    pub const HANG_UP: Self = Self(Native::SIGHUP);
    pub const KILL: Self = Self(Native::SIGKILL);
    pub const SUSPEND: Self = Self(Native::SIGSTOP);
    pub const RESUME: Self = Self(Native::SIGCONT);
    /// Scripts trap INT and TERM and then carry on. None traps this one, and bash still runs its EXIT trap.
    pub const END_SHELL: Self = Self(Native::SIGVTALRM);

    /// Whether [`Signal::INTERRUPT`] can be sent to one process.
    pub const CAN_INTERRUPT: bool = true;

    /// Returns whether the process exists and may be signalled.
    pub fn send(self, process: Pid) -> bool {
        kill(process, self.0).is_ok()
    }

    /// Returns whether `leader` has a process group that may be signalled.
    pub fn send_to_group(self, leader: Pid) -> bool {
        killpg(leader, self.0).is_ok()
    }

    /// The status that a shell reports for a command that this signal ended.
    pub fn exit_status(self) -> u8 {
        128 + self.0 as u8
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    /// A key was pressed, so the terminal has sent it to its whole foreground group.
    pub typed: bool,
}

/// Once caught, a signal never ends this process again, even after this is dropped.
pub struct Caught(mpsc::Receiver<Received>);

impl Caught {
    /// Every signal that a user or a supervisor sends to end a command.
    pub fn all() -> io::Result<Self> {
        let mut signals = vec![Native::SIGINT, Native::SIGQUIT, Native::SIGTERM, Native::SIGUSR1, Native::SIGUSR2];
        // Catching an ignored SIGHUP would undo `nohup` for a child.
        signals.extend((!is_ignored(Native::SIGHUP)).then_some(Native::SIGHUP));
        Self::these(signals.into_iter().map(Signal))
    }

    pub fn these(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let mut origins = SignalsInfo::<WithOrigin>::new(signals.into_iter().map(|signal| signal.0 as i32))?;
        let (sender, receiver) = mpsc::channel(16);
        std::thread::spawn(move || {
            for origin in origins.forever() {
                let Ok(signal) = Native::try_from(origin.signal) else { continue };
                // Only Linux tells the terminal's signals from a process's.
                let by_a_process = cfg!(target_os = "linux") && origin.process.is_some();
                let typed = matches!(signal, Native::SIGINT | Native::SIGQUIT) && !by_a_process;
                let _ = sender.try_send(Received { signal: Signal(signal), typed });
            }
        });
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Received {
        match self.0.recv().await {
            Some(received) => received,
            None => std::future::pending().await,
        }
    }
}

#[expect(unsafe_code, reason = "no dependency reads a disposition without changing it")]
fn is_ignored(signal: Native) -> bool {
    use nix::libc;
    // SAFETY: all zeroes are a valid `sigaction`, and with a null new action the call only writes to it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
