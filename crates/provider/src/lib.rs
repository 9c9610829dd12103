//! kreach as a Terraform and OpenTofu provider, with one ephemeral resource: `kreach_tunnel`.
//!
//! Terraform keeps a provider's process for as long as one of its ephemeral resources is open, so the tunnel lives in
//! this process. Signalling other processes is left to the caller, through [`Protection`].

#[cfg(feature = "fuzz")]
pub mod fuzz;
mod grpc;
mod messages;
mod notice;
mod plugin;
mod resource;
mod schema;
mod service;
mod settings;
mod tls;

use std::io;
use std::path::Path;

use async_trait::async_trait;
use kreach_os::process::Pid;
use kreach_reach::Tunnel;
pub use notice::tell_terraforms_user;
pub use plugin::{is_requested, serve, serve_with};

/// Keeps Terraform's helm provider from seeing a failed connection, which it takes to mean that a release is gone.
#[derive(Clone, Copy)]
pub struct Protection {
    /// Ends the provider of this Terraform that would act on a failure, given the inode of its socket if that is known.
    /// Returns whether there was one.
    pub stop_client: fn(terraform: Pid, socket_inode: Option<u32>) -> bool,
    /// Until the returned value is dropped, this Terraform is stopped if the process that calls this is killed.
    pub guard: fn(terraform: Pid, program: &Path, tunnel: &Tunnel) -> io::Result<Guard>,
}

pub type Guard = Box<dyn Send>;

/// Follows what Terraform asks of one provider process, which serves one walk over the configuration.
#[async_trait]
pub trait Observer: Send + Sync {
    /// The walk is a plan or an apply, and not a validation.
    fn configured(&self) {}

    fn opening(&self, _tunnel: &Tunnel) {}

    /// Terraform does not finish the walk until this returns.
    async fn shutting_down(&self) {}
}

impl Observer for () {}
