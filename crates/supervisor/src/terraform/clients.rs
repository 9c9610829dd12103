//! Which of Terraform's providers have come through a tunnel, told by the processes that hold its connections.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kreach_os::process::{self, Pid};
use kreach_reach::tunnel::ClientLookup;
use tokio::sync::Notify;

use super::scan::ProviderScan;
use crate::child::terraform::Provider;

pub(super) struct Clients {
    scan: Mutex<ProviderScan>,
    connected: Mutex<HashSet<Provider>>,
    has_ever_connected: AtomicBool,
    /// Signalled when a provider connects for the first time.
    pub newcomer: Notify,
}

impl Clients {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            scan: Mutex::new(ProviderScan::default()),
            connected: Mutex::default(),
            has_ever_connected: AtomicBool::new(false),
            newcomer: Notify::new(),
        })
    }

    /// Every cluster provider on this machine.
    pub(super) fn running(&self) -> Vec<Provider> {
        lock(&self.scan).providers()
    }

    pub(super) fn saw_terraform(&self) -> bool {
        lock(&self.scan).saw_terraform()
    }

    /// Those that have connected, whether or not they are still running.
    pub(super) fn connected(&self) -> Vec<Provider> {
        lock(&self.connected).iter().copied().collect()
    }

    pub(super) fn has_ever_connected(&self) -> bool {
        self.has_ever_connected.load(Ordering::Relaxed)
    }

    /// The Terraforms of those, each once.
    pub(super) fn terraforms(&self) -> Vec<Pid> {
        let terraforms: HashSet<_> = lock(&self.connected).iter().map(|provider| provider.terraform).collect();
        terraforms.into_iter().collect()
    }

    /// For a Terraform that has exited, since its id may be given to another process.
    pub(super) fn forget(&self, terraform: Pid) {
        lock(&self.connected).retain(|provider| provider.terraform != terraform);
    }

    pub(super) fn holder(&self, socket_inode: u32) -> Option<Provider> {
        self.running().into_iter().find(|provider| process::holds_socket(provider.pid, socket_inode))
    }
}

impl ClientLookup for Clients {
    fn is_terraform(&self, socket_inode: u32) -> bool {
        let Some(provider) = self.holder(socket_inode) else { return false };
        if lock(&self.connected).insert(provider) {
            self.has_ever_connected.store(true, Ordering::Relaxed);
            self.newcomer.notify_one();
        }
        true
    }

    fn process_of(&self, socket_inode: u32) -> Option<u32> {
        process::holder_of_socket(socket_inode).map(process::number)
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
