//! Real servers, cloud stand-ins and the network between them, for the tests, the demo and the benchmarks.
//!
//! The lab's process is the far side: private servers listen on its loopback, public ones on
//! [`Lab::public_address`]. Clients run on a [`Laptop`], which can reach only the public address.
//! It shares no wire code with the product, so that the two cannot share a mistake.

pub mod aws;
pub mod azure;
mod cluster;
mod firewall;
pub mod generated;
pub mod google;
pub mod harness;
mod kubelet;
mod lab;
mod laptop;
pub mod manual;
mod network;
pub mod operator;
pub mod outscale;
mod pki;
mod process;
pub mod pulumi;
pub mod routes;
mod sandbox;
mod scene;
pub mod serve;
mod spdy;
mod sshd;
mod state_server;
mod terminal;
pub mod through;
mod tools;
mod tripwire;
mod valve;
mod web_proxy;

pub use cluster::{API_HOST, Authenticator, Cluster, User, kubeconfig};
pub use firewall::Firewall;
pub use kubelet::Kubelet;
pub use lab::Lab;
pub use laptop::Laptop;
pub use network::Wire;
pub use pki::{Authority, Certificate};
pub use process::{Outcome, Process, Program, descendants, free_port, is_running, wait_for};
pub use sandbox::Isolation;
pub use scene::{Scene, configure};
pub use sshd::{SshKey, Sshd};
pub use state_server::StateServer;
pub use terminal::Terminal;
pub use tools::{Tools, Toolset};
pub use tripwire::Tripwire;
pub use valve::Valve;
pub use web_proxy::WebProxy;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a failed test poisoned it, so that one failure does not hide behind many.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The members of a JSON list. Anything else has none.
pub fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}
