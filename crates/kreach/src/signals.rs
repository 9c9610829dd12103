//! Catches the signals that would end kreach, so that it can clean up or pass them on.

use std::future::Future;
use std::io;

use nix::sys::signal::Signal;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::mpsc;

use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Received {
    pub signal: Signal,
    /// A key was pressed, so the terminal has sent it to its whole foreground group.
    pub typed: bool,
}

pub(crate) struct Signals(mpsc::Receiver<Received>);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        let mut caught = vec![Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];
        // Catching it would undo `nohup` for the child.
        caught.extend((!is_ignored(Signal::SIGHUP)).then_some(Signal::SIGHUP));
        let mut origins = SignalsInfo::<WithOrigin>::new(caught.into_iter().map(|signal| signal as i32))?;
        let (sender, receiver) = mpsc::channel(16);
        std::thread::spawn(move || {
            for origin in origins.forever() {
                let Ok(signal) = Signal::try_from(origin.signal) else { continue };
                // Only Linux tells the terminal's signals from a process's.
                let by_a_process = cfg!(target_os = "linux") && origin.process.is_some();
                let _ = sender.try_send(Received {
                    signal,
                    typed: matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && !by_a_process,
                });
            }
        });
        Ok(Self(receiver))
    }

    pub(crate) async fn next(&mut self) -> Received {
        match self.0.recv().await {
            Some(received) => received,
            None => std::future::pending().await,
        }
    }

    /// Gives up `work` at the first signal, so that the caller's clean-up still runs.
    pub(crate) async fn interrupt<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            received = self.next() => Err(Error::failed(format!("stopped by {}", received.signal)).with_status(128 + received.signal as u8)),
        }
    }
}

#[expect(unsafe_code, reason = "no dependency reads a disposition without changing it")]
fn is_ignored(signal: Signal) -> bool {
    use nix::libc;
    // SAFETY: all zeroes are a valid `sigaction`, and with a null new action the call only writes to it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
