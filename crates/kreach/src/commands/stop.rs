//! `kreach stop`: ends on-demand tunnels. The next use of a context starts its tunnel again.

use std::process::ExitCode;

use futures_util::future::join_all;
use kreach_reach::on_demand::Slot;

use crate::error::{Error, Result};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster whose tunnel to end [default: all of them]
    cluster: Option<String>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let slots = slots(self.cluster.as_deref())?;
        let outcomes = join_all(slots.iter().map(Slot::stop)).await;
        for (slot, _) in slots.iter().zip(&outcomes).filter(|(_, stopped)| matches!(stopped, Ok(true))) {
            output::note(format!("stopped {}", slot.cluster().as_deref().unwrap_or("a tunnel")));
        }
        if !outcomes.into_iter().collect::<std::result::Result<Vec<_>, _>>()?.contains(&true) {
            output::note("no tunnel was running");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Those of this cluster, from whichever kreach.yaml, or with none named all of them.
pub(super) fn slots(cluster: Option<&str>) -> Result<Vec<Slot>> {
    let mut slots = Slot::all()?;
    let Some(name) = cluster else { return Ok(slots) };
    slots.retain(|slot| slot.cluster().is_ok_and(|cluster| cluster == name));
    if slots.is_empty() {
        return Err(
            Error::usage(format!("there is no on-demand context `{name}`")).with_hint("`kreach status` lists them")
        );
    }
    Ok(slots)
}
