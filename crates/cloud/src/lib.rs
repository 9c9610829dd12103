//! Cloud credentials, and thin typed calls for the few operations that kreach needs. Every call goes through a
//! [`kreach_net::Dial`]. What to do with an answer is left to the caller.

pub mod aws;
pub mod azure;
mod cache;
pub mod cli;
mod escape;
mod header;
pub mod helper;
mod object;
pub mod outscale;
mod variable;

pub use escape::path_segment;
pub use object::Object;
pub use variable::variable;

/// A region becomes part of a host name that receives credentials.
fn is_region_name(region: &str) -> bool {
    !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}
