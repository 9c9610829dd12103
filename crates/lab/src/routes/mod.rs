//! Every kind of route, as a parameter for the end-to-end suite, the fault suite and the demo.
//! A new hop adds a module here and a line to [`ALL`].

mod azure;
mod iap;
mod lambda;
mod ssh;
mod ssm;

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;
pub use azure::{AZURE_BASTION, AZURE_BASTION_SSH, AzureRoute};
pub use iap::{IAP_SSH, IapRoute};
pub use lambda::{LAMBDA, LAMBDA_UNSTREAMED, LambdaRoute};
use serde_json::Value;
pub use ssh::{SSH, token_source};
pub use ssm::{SSM, SSM_THEN_SSH, SsmRoute};

use crate::{Cluster, Lab, Laptop};

pub const ALL: &[Kind] = &[SSH, SSM, SSM_THEN_SSH, LAMBDA, AZURE_BASTION, AZURE_BASTION_SSH, IAP_SSH];

/// Starts a route's servers, and gives the laptop the files and variables that its user would have.
type Start = fn(&Lab, &Laptop, &Arc<Cluster>) -> Result<Box<dyn Route>>;

#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    pub start: Start,
    /// It carries bytes with TLS end to end, and so exec, port-forward and long-lived connections.
    pub carries_streams: bool,
    /// Its entry has `tls: local`.
    pub local_tls: bool,
    /// How many connections it must carry at once.
    pub connections: usize,
    /// A download that it can finish in a few seconds.
    pub bulk_bytes: usize,
}

impl Kind {
    #[must_use]
    pub const fn with_local_tls(self) -> Self {
        Self { local_tls: true, ..self }
    }

    /// For the names of tests.
    pub fn label(&self) -> String {
        if self.local_tls { format!("{}+local", self.name) } else { self.name.to_owned() }
    }
}

/// Each route, and again with `tls: local` if that makes a difference to it.
pub fn in_both_modes() -> impl Iterator<Item = Kind> {
    let local = ALL.iter().filter(|kind| kind.carries_streams).map(|kind| kind.with_local_tls());
    ALL.iter().copied().chain(local)
}

/// The far side of a route.
pub trait Route: Any + Send + Sync {
    /// The cluster's entry in kreach.yaml: its source and `via`. The user is an administrator.
    fn entry(&self) -> Value;

    /// Ends every session as a crash would, and refuses new ones.
    fn take_down(&self) -> Result<()>;

    fn bring_back(&self, lab: &Lab) -> Result<()>;

    /// How many logins or sessions there have been.
    fn logins(&self) -> usize;

    /// Whether a client that stops reading holds its own sender back, so that kreach need not keep what it sends.
    fn slows_one_stream(&self) -> bool {
        false
    }

    /// Sessions or tokens that are still open in the cloud.
    fn left_open(&self) -> usize {
        0
    }
}
