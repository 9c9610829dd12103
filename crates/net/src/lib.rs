//! [`Dial`] is kreach's one abstraction: given a target, return a byte stream. This crate has the plain ways to dial,
//! and TLS, HTTP and WebSocket over any of them. It knows nothing of clusters or clouds.

mod backoff;
mod dial;
mod failure;
mod file_limit;
pub mod http;
mod opaque;
mod prompt_ack;
pub mod proxy;
mod target;
pub mod tls;
pub mod websocket;

pub use backoff::Backoff;
pub use dial::{Dial, Direct, DirectFrom, Io, Stream};
pub use failure::{Failure, FailureKind, causes};
pub use file_limit::refuse_oversized;
pub use opaque::Opaque;
pub use target::Target;
