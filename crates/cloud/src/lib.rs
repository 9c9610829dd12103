//! Cloud credentials, and thin typed calls for the few operations that kreach needs. Every call goes through a
//! [`kreach_net::Dial`]. What to do with an answer is left to the caller.

pub mod aws;
pub mod azure;
mod escape;
mod header;
mod object;
pub mod outscale;
pub mod retry;
mod variable;

pub use escape::path_segment;
pub use kreach_helper::{cache, cli, helper};
pub use object::Object;
pub use variable::variable;

/// A region becomes part of a host name that receives credentials.
pub fn is_region_name(region: &str) -> bool {
    !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

/// The members of a JSON list. Anything else has none.
pub fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}
