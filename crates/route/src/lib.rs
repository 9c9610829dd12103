//! A [`Route`] is a chain of hops that gives a byte stream to any target, and keeps itself up.
//! What the streams carry, Kubernetes included, is left to the caller.

pub mod backlog;
pub mod context;
pub mod health;
pub mod hops;
mod link;
mod loss_notice;
mod pool;
mod route;
mod spill;

pub use link::{AdmittedKey, Connect, Link, PoolSizing, Stateless};
pub use loss_notice::LossNotice;
pub use pool::{Changes, Outage, Pool};
pub use route::Route;
