//! A [`Pool`] of warm connections to one server. They speak HTTP/2 where the server does, are pinged so that a dead
//! one is noticed, and say of each failed request whether it may have been acted on.
//!
//! Opening a connection, and sending a request again, are left to the caller.

mod connection;
mod heard;
mod lease;
mod pool;
mod protocol;
#[cfg(test)]
mod tests;

pub use lease::{Body, Lease};
pub use pool::{Key, Opened, Pool};
pub use protocol::{Protocol, to_origin_form};
