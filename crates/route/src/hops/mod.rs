//! What a kind of hop provides, and the kinds that need no crate of their own.
//!
//! Each module holds its part of kreach.yaml, its `--via` form, and the code that connects.

pub mod azure_bastion;
pub mod command;
pub mod piped;
pub mod proxy;
pub mod ssm;

use std::sync::Arc;

use kreach_net::{Dial, Direct};
use kreach_values::Value;
use kreach_values::spec::Problem;

use crate::context::Context;
use crate::{Connect, Healing};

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

    /// Connects nothing and resolves nothing yet.
    fn build(&self, context: HopContext) -> Box<dyn Connect>;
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
    pub before: Option<Healing>,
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

/// Keeps a helper program alive through the Ctrl-C that is meant for the user's command.
pub(crate) fn shield_from_interrupts(command: &mut tokio::process::Command) {
    use nix::sys::signal::{SigHandler, Signal, signal};
    if std::fs::File::open("/dev/tty").is_err() {
        command.process_group(0);
        return;
    }
    // It may need the terminal for a PIN, so it has to stay in the foreground group.
    #[expect(unsafe_code, reason = "std cannot set a child's signal dispositions")]
    // SAFETY: `signal` is async-signal-safe, and installs no handler.
    unsafe {
        command.pre_exec(|| {
            signal(Signal::SIGINT, SigHandler::SigIgn)?;
            signal(Signal::SIGQUIT, SigHandler::SigIgn)?;
            Ok(())
        });
    }
}
