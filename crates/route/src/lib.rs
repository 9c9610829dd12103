//! A [`Route`] is a chain of hops that gives a byte stream to any target, and keeps itself up.
//! What the streams carry, Kubernetes included, is left to the caller.

pub mod backlog;
pub mod context;
mod forewarning;
mod healing;
pub mod hops;
mod link;
mod member;
mod route;
mod spill;

pub use forewarning::Forewarning;
pub use healing::{Changes, Healing, Outage};
pub use link::{Connect, Link, Spread, Stateless};
pub use route::Route;
