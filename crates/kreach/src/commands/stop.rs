//! `kreach stop`: ends on-demand tunnels and background proxies. The next use of a context starts its tunnel again.

use std::process::ExitCode;

use futures_util::future::join_all;
use kreach_net::Failure;
use kreach_reach::on_demand::{BackgroundProxy, StateFolder};
use wildmatch::WildMatch;

use kreach_console::error::{Error, Result};
use kreach_console::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster whose tunnel to end, or a pattern such as 'prod-*' [default: all of them]
    cluster: Option<String>,
    /// End every one, as with no cluster
    #[arg(long = "all", conflicts_with = "cluster")]
    _all: bool,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let (slots, proxies) = chosen(self.cluster.as_deref())?;
        let (outcomes, mut all_stopped) =
            each(&slots, async |state| Ok(state.stop().await?.then(|| name(state)))).await;
        let mut stopped: Vec<_> = outcomes.into_iter().flatten().collect();
        for (proxy, outcome) in proxies.iter().zip(join_all(proxies.iter().map(BackgroundProxy::stop)).await) {
            let name = format!("the proxy for {}", proxy.cluster);
            match outcome {
                Ok(was_running) => stopped.extend(was_running.then_some(name)),
                Err(failure) => all_stopped = Ok(Error::from(failure.in_step(&name)).report()),
            }
        }
        stopped.iter().for_each(|name| output::note(format!("stopped {name}")));
        if stopped.is_empty() && proxies.is_empty() && all_stopped.is_ok() {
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
pub(super) fn chosen(cluster: Option<&str>) -> Result<(Vec<StateFolder>, Vec<BackgroundProxy>)> {
    let mut slots = StateFolder::all()?;
    let mut proxies = BackgroundProxy::running()?;
    let Some(name) = cluster else { return Ok((slots, proxies)) };
    let is_named = |cluster: &str| cluster == name || name.split(',').any(|it| WildMatch::new(it).matches(cluster));
    proxies.retain(|proxy| proxy.cluster == name || proxy.cluster.split(',').any(is_named));
    slots.retain(|state| state.cluster().is_ok_and(|cluster| is_named(&cluster)));
    if slots.is_empty() && proxies.is_empty() {
        return Err(Error::usage(format!("there is no on-demand context `{name}`, and no proxy for it"))
            .with_hint("`kreach status` lists them"));
    }
    Ok((slots, proxies))
}
