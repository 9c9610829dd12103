//! What kreach needs of the operating system.

pub mod awake;
pub mod paths;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code in kreach panics while it holds a lock, and a poisoned one must not take the route down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
