//! Who may log in to a cluster, and who may connect to it. Each part observes, plans in a pure function and applies;
//! the command line and the operator call the same three steps.
//!
//! Each part is a crate of its own, and is re-exported here. This crate adds [`validation`], which spans them.

pub mod validation;

pub use kreach_allowlist as allowlist;
pub use kreach_identity as identity;
pub use kreach_k8s::{api_failure, default_client, manifest_files};
pub use kreach_operator as operator;
