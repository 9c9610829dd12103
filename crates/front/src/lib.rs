//! The [`Front`] is a local TLS server that stands in for an API server. It gives each request to a [`Carrier`], and
//! joins a watch or a followed log together from as many shorter requests, called slices, as it takes.
//!
//! How a request travels, and whether it may be sent again, is left to the carrier.

mod carrier;
mod follower;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod identity;
mod logs;
mod notifier;
mod query;
mod response;
mod send_error;
mod server;
mod status;
mod watch;

pub use carrier::{Capabilities, Carrier, Ending, Piece, Pieces, Reply, Request, Slice};
pub use identity::{LocalIdentity, PLACEHOLDER_DOMAIN, placeholder_host};
pub use notifier::LossNotifier;
pub use response::{Body, whole};
pub use send_error::{Progress, SendError};
pub use server::Front;
pub use status::Status;
