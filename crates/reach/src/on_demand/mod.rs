//! Contexts that connect on demand: kubectl runs kreach as its exec plugin, and that starts a [`Tunnel`](crate::Tunnel)
//! in the background unless one is running.
//!
//! A [`Proposal`] makes the context and its record. [`credential`] is the plugin, and [`Service`] the tunnel's process.

mod approval;
mod background;
mod backups;
mod fault;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod login_variables;
mod merge;
mod pin;
mod plugin;
mod proposal;
mod record;
mod service;
mod splice;
mod status;
mod tunnel_lock;
mod unmerge;
mod users_file;
mod wire;

use std::time::Duration;

pub use background::{BackgroundProxy, Registration};
use kreach_net::Failure;
pub use merge::Merge;
pub use plugin::{credential, credential_for};
pub use proposal::{Proposal, Settings};
pub use record::StateFolder;
pub use service::Service;
pub use status::Status;
pub use unmerge::MergedCluster;
pub use users_file::Merged;
pub use wire::startup_report;

#[doc(hidden)]
pub type Slot = StateFolder;

/// Of the record, the extension and the messages on the socket.
const FORMAT_VERSION: u32 = 1;
const POLL: Duration = Duration::from_millis(20);

fn local(error: impl ToString) -> Failure {
    Failure::rejected(error.to_string())
}
