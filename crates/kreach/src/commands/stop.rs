//! `kreach stop`: ends on-demand tunnels. The next use of a context starts its tunnel again.

use std::process::ExitCode;

use futures_util::future::join_all;
use kreach_net::Failure;
use kreach_reach::on_demand::StateFolder;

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
        let (outcomes, all_stopped) = each(&slots, async |state| Ok(state.stop().await?.then(|| name(state)))).await;
        let stopped: Vec<_> = outcomes.into_iter().flatten().collect();
        stopped.iter().for_each(|name| output::note(format!("stopped {name}")));
        if stopped.is_empty() && all_stopped.is_ok() {
            output::note("no tunnel was running");
        }
        all_stopped
    }
}

fn name(state: &StateFolder) -> String {
    state.cluster().unwrap_or_else(|_| "a tunnel".to_owned())
}

/// One tunnel's failure holds up no other. Each failure is shown, and the command fails with the last.
pub(super) async fn each<T>(
    slots: &[StateFolder],
    act: impl AsyncFn(&StateFolder) -> std::result::Result<T, Failure>,
) -> (Vec<T>, Result) {
    let mut answers = Vec::new();
    let mut last = None::<Failure>;
    for (state, outcome) in slots.iter().zip(join_all(slots.iter().map(|state| act(state))).await) {
        match outcome.map_err(|failure| failure.in_step(&name(state))) {
            Ok(answer) => answers.push(answer),
            Err(failure) => last.replace(failure).into_iter().for_each(|earlier| output::warning(earlier.one_line())),
        }
    }
    (answers, last.map_or(Ok(ExitCode::SUCCESS), |failure| Err(failure.into())))
}

/// Those of this cluster, from whichever kreach.yaml, or with none named all of them.
pub(super) fn slots(cluster: Option<&str>) -> Result<Vec<StateFolder>> {
    let mut slots = StateFolder::all()?;
    let Some(name) = cluster else { return Ok(slots) };
    slots.retain(|state| state.cluster().is_ok_and(|cluster| cluster == name));
    if slots.is_empty() {
        return Err(
            Error::usage(format!("there is no on-demand context `{name}`")).with_hint("`kreach status` lists them")
        );
    }
    Ok(slots)
}
