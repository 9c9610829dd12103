//! What a kind of hop provides, and the kinds that need no crate of their own.
//!
//! Each module holds its part of kreach.yaml, its `--via` form, and the code that connects.

pub mod azure_bastion;
pub mod command;
pub mod iap;
pub mod instance_connect;
pub mod piped;
pub mod proxy;
pub mod ssm;

use std::sync::Arc;

use kreach_net::{Dial, Direct};
use kreach_values::Value;
use kreach_values::spec::Problem;

use crate::context::Context;
use crate::{Connect, Pool};

/// A hop as it is written in kreach.yaml.
pub trait Hop {
    /// What messages call it, such as `ssh bastion.example.com`.
    fn label(&self) -> String;

    /// Checks its own keys, and that it makes sense between its neighbours.
    fn check(&self, place: &Place<'_>) -> Result<(), Problem>;

    /// Whether it ends on a machine that the next hop can reach as `localhost`.
    fn ends_on_a_machine(&self) -> bool {
        false
    }

    /// The values that connecting will need, so that their sources can be read side by side beforehand.
    fn values(&self) -> Vec<&Value> {
        Vec::new()
    }

    /// Whether it ends TLS on this machine, and so leads to the API server alone, under a local name.
    fn ends_tls(&self) -> bool {
        false
    }

    /// How `--via` and `init` write it, if they can.
    fn via_form() -> Option<ViaForm<Self>>
    where
        Self: Sized,
    {
        None
    }

    /// Why it must not be written to a file that is checked in, if it must not.
    fn check_shareable(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// Connects nothing and resolves nothing yet.
    fn build(&self, context: HopContext) -> Box<dyn Connect>;
}

/// A hop written as one URL.
pub struct ViaForm<H> {
    pub schemes: &'static [&'static str],
    /// For help and errors, such as `ssm://INSTANCE`.
    pub usage: &'static [&'static str],
    /// Its errors do not repeat the URL, which may hold a password.
    pub parse: fn(ViaUrl<'_>) -> Result<H, String>,
}

#[derive(Clone, Copy)]
pub struct ViaUrl<'a> {
    pub whole: &'a str,
    /// What follows `://`, without a final slash.
    pub rest: &'a str,
}

pub struct Place<'a> {
    pub before: Option<&'a dyn Hop>,
    pub after: Option<&'a dyn Hop>,
    /// Whether the route leads to an `aks` cluster.
    pub to_aks: bool,
    pub has_destinations: bool,
}

#[derive(Clone)]
pub struct HopContext {
    pub context: Arc<Context>,
    pub before: Option<Pool>,
    pub is_last: bool,
}

impl HopContext {
    /// The way to this hop's own server.
    pub fn dial(&self) -> Arc<dyn Dial> {
        self.before.clone().map_or_else(|| Arc::new(Direct) as _, |before| Arc::new(before) as _)
    }

    /// The way to a cloud's API. From this machine it honours `HTTPS_PROXY`, as the vendors' tools do.
    fn cloud_dial(&self) -> Arc<dyn Dial> {
        if self.before.is_some() { self.dial() } else { self.context.internet.clone() }
    }
}
