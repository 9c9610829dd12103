//! Which process is a slot's tunnel, from before its first prompt to its end, and how another process ends it.
//!
//! No signal is sent, since a process id that was read from a file may be someone else's by now.

use std::fs::File;
use std::time::Duration;

use kreach_net::Failure;
use tokio::time::{sleep, timeout};

use super::record::{ADDRESS, RUNNING, TENANT};
use super::wire::{PATIENCE, Request, no_answer};
use super::{POLL, Slot};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Tenancy {
    pub slot: Slot,
    _running: File,
}

impl Tenancy {
    /// Waits for a tunnel that is ending.
    pub(super) async fn take(slot: Slot) -> Result<Self, Failure> {
        let running = timeout(PATIENCE, slot.lock(RUNNING)).await.map_err(|_| slot.stuck())??;
        let tenancy = Self { slot, _running: running };
        tenancy.clear();
        tenancy.slot.write(TENANT, &std::process::id())?;
        Ok(tenancy)
    }

    /// By [`Slot::stop`], or by removing the folder.
    pub(super) fn is_revoked(&self) -> bool {
        !self.slot.0.join(TENANT).exists()
    }

    /// For the steps before the socket is open, which may wait at a prompt for ever.
    pub(super) async fn unless_revoked<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let revoked = async {
            while !self.is_revoked() {
                sleep(CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            outcome = step => outcome,
            () = revoked => Err(Failure::unreachable("the tunnel was stopped while it was starting")),
        }
    }

    fn clear(&self) {
        for name in [TENANT, ADDRESS] {
            let _ = std::fs::remove_file(self.slot.0.join(name));
        }
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Slot {
    /// The tunnel's process, whether or not it has finished starting.
    pub(super) fn tenant(&self) -> Result<Option<u32>, Failure> {
        if self.is_locked(RUNNING) { self.read(TENANT) } else { Ok(None) }
    }

    /// Returns once the tunnel has closed its route and its port. False if none was running or starting.
    pub async fn stop(&self) -> Result<bool, Failure> {
        let mut ending = None;
        let evict = async {
            while self.is_locked(RUNNING) {
                match (ending, self.read::<u32>(TENANT)?) {
                    (None, Some(pid)) => {
                        ending = Some(pid);
                        let _ = std::fs::remove_file(self.0.join(TENANT));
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
        let evicted = timeout(PATIENCE, evict).await;
        evicted.map_err(|_| ending.map_or_else(|| self.stuck(), |pid| no_answer(Some(pid))))??;
        Ok(ending.is_some())
    }
}
