//! Everything that depends on which operating system kreach runs on. No other crate has a `cfg` for one, or makes a
//! system call that the standard library does not offer everywhere.
//!
//! `unix` and `windows` have the same modules, with the same items. `tests` holds what both must do.

mod allocator;
pub mod awake;
mod environment;
pub mod locked_folder;
pub mod paths;
mod pid;
pub mod process;
mod records;
pub mod roots;
pub mod socket;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(unreachable_pub, reason = "on Linux only its test uses it"))]
mod sysinfo_table;
#[cfg(test)]
mod tests;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use allocator::Allocator;
pub use system::{child, files, ipc, signal, terminal, user};
#[cfg(unix)]
use unix as system;
#[cfg(windows)]
use windows as system;

/// No code in kreach panics while it holds a lock, and a poisoned one must not take the route down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
