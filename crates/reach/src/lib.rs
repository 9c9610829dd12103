//! How kreach gets to a cluster: [`config`] describes it, a [`Cluster`] finds and logs in to it over a route of hops,
//! and a [`Tunnel`] lends that route to local programs. Child processes and the terminal are left to the caller.

mod awake;
pub mod cluster;
pub mod config;
mod context;
mod digest;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod hops;
pub mod init;
pub mod on_demand;
mod paths;
mod proxy;
mod reference;
mod route;
mod source;
mod spec;
pub mod tunnel;
mod ui;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cluster::Cluster;
pub use reference::mfa_prompt;
pub use tunnel::Tunnel;
pub use ui::Ui;

/// No code here panics while it holds a lock, and a poisoned one must not take the route down.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
