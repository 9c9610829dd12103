//! Who may log in to a cluster, and who may connect to it. Each part observes, plans in a pure function and applies;
//! the command line and the operator call the same three steps.

pub mod allowlist;
mod api_failure;
mod client;
pub mod identity;
mod manifest_files;
pub mod operator;
pub mod validation;

pub use api_failure::api_failure;
pub use client::default_client;
pub use manifest_files::manifest_files;
