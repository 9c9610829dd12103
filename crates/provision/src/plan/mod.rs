//! The steps from what exists to what should, as pure functions.
//!
//! Only a plan's first step is ever taken. A later one may lack the ID of something that does not exist yet.

mod bastion;
mod firewall;
mod relay;
mod removal;
mod role;
mod step;

pub(crate) use bastion::DISK_GIB;
use kreach_net::Failure;
pub use removal::down;
pub use step::{Action, Step};

use crate::design::{Design, Machine};
use crate::observed::Observed;

pub fn up(design: &Design, observed: &Observed) -> Result<Vec<Step>, Failure> {
    if let Some(foreign) = observed.foreign.first() {
        return Err(Failure::invalid(format!("{foreign} exists, and `kreach up` did not make it"))
            .with_hint("if Terraform made it, leave out --route and kreach offers to use it; otherwise remove it"));
    }
    Ok(match &design.machine {
        Machine::Relay { architecture, package } => relay::steps(design, architecture, package, observed),
        Machine::Bastion(bastion) => bastion::steps(design, bastion, observed),
    })
}
