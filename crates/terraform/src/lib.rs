//! Reads what a run of Terraform is about to do: its [`invocation`], the configuration of each [`module`], and the Helm
//! releases in its [`state`]. It knows nothing of routes, and changes nothing.

pub mod files;
mod functions;
pub mod invocation;
pub mod module;
pub mod state;
mod variables;
