//! A [`Tunnel`] lends a [`Cluster`]'s route to local programs, through a proxy and kubeconfigs, at once or on demand.
//! Child processes and the terminal are left to the caller.
//!
//! This crate also offers what a caller needs from those below it: [`config`] describes a cluster, and [`hops`] its route.

#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod on_demand;
mod proxy;
pub mod tunnel;

pub use kreach_cluster::{Cluster, cluster, config, hops, init, thorough};
pub use kreach_input::Ui;
pub use kreach_values::mfa_prompt;
pub use tunnel::Tunnel;
