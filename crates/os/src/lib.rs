//! Everything that depends on which operating system kreach runs on. No other crate has a `cfg` for one, or makes a
//! system call that the standard library does not offer everywhere.

pub mod awake;
pub mod child;
pub mod files;
pub mod ipc;
pub mod locked_folder;
pub mod paths;
pub mod process;
pub mod signal;
pub mod socket;
pub mod terminal;
pub mod user;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code in kreach panics while it holds a lock, and a poisoned one must not take the route down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
