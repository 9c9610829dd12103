//! Which process is a state folder's tunnel, from before its first prompt to its end, and how another process ends it.
//!
//! No signal is sent, since a process id that was read from a file may be someone else's by now.

use std::fs::File;
use std::time::Duration;

use kreach_net::Failure;
use tokio::time::{sleep, timeout};

use super::record::{ADDRESS, OWNER, RUNNING};
use super::wire::{ANSWER_TIMEOUT, Request, no_answer};
use super::{POLL, StateFolder};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct TunnelLock {
    pub state: StateFolder,
    _running: File,
}

impl TunnelLock {
    /// Waits for a tunnel that is ending.
    pub(super) async fn take(state: StateFolder) -> Result<Self, Failure> {
        let running = timeout(ANSWER_TIMEOUT, state.lock(RUNNING)).await.map_err(|_| state.stuck())??;
        let tunnel_lock = Self { state, _running: running };
        tunnel_lock.clear();
        tunnel_lock.state.write(OWNER, &std::process::id())?;
        Ok(tunnel_lock)
    }

    /// By [`StateFolder::stop`], or by removing the folder.
    pub(super) fn is_revoked(&self) -> bool {
        !self.state.0.join(OWNER).exists()
    }

    pub(super) async fn revoked(&self) {
        while !self.is_revoked() {
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// For the steps before the socket is open, which may wait at a prompt for ever.
    pub(super) async fn unless_revoked<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            outcome = step => outcome,
            () = self.revoked() => Err(Failure::unreachable("the tunnel was stopped while it was starting")),
        }
    }

    fn clear(&self) {
        for name in [OWNER, ADDRESS] {
            let _ = std::fs::remove_file(self.state.0.join(name));
        }
    }
}

impl Drop for TunnelLock {
    fn drop(&mut self) {
        self.clear();
    }
}

impl StateFolder {
    /// The tunnel's process, whether or not it has finished starting.
    pub(super) fn owner(&self) -> Result<Option<u32>, Failure> {
        if self.is_locked(RUNNING) { self.read(OWNER) } else { Ok(None) }
    }

    /// Returns once the tunnel has closed its route and its port. False if none was running or starting.
    pub async fn stop(&self) -> Result<bool, Failure> {
        let mut ending = None;
        let evict = async {
            while self.is_locked(RUNNING) {
                match (ending, self.read::<u32>(OWNER)?) {
                    (None, Some(pid)) => {
                        ending = Some(pid);
                        let _ = std::fs::remove_file(self.0.join(OWNER));
                        // A tunnel that is serving looks at that file only once a second.
                        self.ask(&Request::StopV1).await?;
                    }
                    // A client has started the next tunnel before the lock was seen to be free.
                    (Some(pid), Some(next)) if next != pid => break,
                    _ => sleep(POLL).await,
                }
            }
            Ok::<_, Failure>(())
        };
        let evicted = timeout(ANSWER_TIMEOUT, evict).await;
        evicted.map_err(|_| ending.map_or_else(|| self.stuck(), |pid| no_answer(Some(pid))))??;
        Ok(ending.is_some())
    }
}
