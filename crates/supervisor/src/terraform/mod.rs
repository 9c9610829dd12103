//! Keeps Terraform on the route, and its releases in its state.
//!
//! The helm provider takes every failure to read a release to mean that the release is gone. A failure on the route is
//! hidden from it until it has been stopped. This module deals with the rest:
//!
//! - [`check`] refuses the variables and provider blocks that would take Terraform around the route;
//! - [`Watch`] applies that to each Terraform that a command starts, and [`audit`] judges it before and after it acts;
//! - [`Protector`] stops a Terraform whose connection has failed, whoever started it;
//! - [`DeferredTunnels`] fails a plan for which the kreach provider's tunnel was not opened.

mod audit;
pub mod check;
mod clients;
mod deferred;
mod hold;
mod inventory;
mod plugin;
mod protector;
mod scan;
mod watch;

pub use audit::Finding;
pub use deferred::DeferredTunnels;
pub use kreach_terraform::invocation::Invocation;
pub use plugin::stop_provider_on_failure;
pub use protector::{Protector, Started};
pub use watch::Watch;
