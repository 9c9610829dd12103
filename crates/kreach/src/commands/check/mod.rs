//! `kreach check`.

mod thorough;

use std::process::ExitCode;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use kreach_reach::Cluster;
use kreach_reach::cluster::Proof;
use kreach_reach::tunnel::lend_route_to_plugin;
use serde_json::json;

use crate::select::{Selection, Several};
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;

/// Under the ten logins at once after which OpenSSH starts to drop them.
const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    clusters: Several,
    /// Print the result as JSON: an object for one cluster, and a list for a pattern or several
    #[arg(long)]
    json: bool,
    /// Also try streaming, small writes, resuming, parallel sessions, large messages and a long watch, and print a
    /// report that holds no name and no secret. It changes nothing in the cluster
    #[arg(long, conflicts_with = "all")]
    thorough: bool,
    /// How long the watch of --thorough lasts, from 10s to 1h
    #[arg(long, value_name = "TIME", default_value = "2m", requires = "thorough", value_parser = thorough::watch_time)]
    watch_for: std::time::Duration,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let terminal = Terminal::new();
        let entries = self.selection.entries(self.clusters.names())?;
        let clusters: Vec<_> = entries.into_iter().map(|entry| Cluster::new(entry, terminal.clone())).collect();
        clusters.iter().for_each(lend_route_to_plugin);
        let outcome = match &clusters[..] {
            [only] if self.thorough => {
                Signals::catch()?.interrupt(thorough::run(only, self.watch_for, self.json)).await
            }
            _ if self.thorough => Err(Error::usage("--thorough takes one cluster").with_hint("run it once for each")),
            [only] if !self.clusters.is_list() => Signals::catch()?.interrupt(self.check_one(only)).await,
            several => Signals::catch()?.interrupt(self.check_each(several)).await,
        };
        join_all(clusters.iter().map(|cluster| cluster.close())).await;
        outcome
    }

    async fn check_one(&self, cluster: &Arc<Cluster>) -> Result {
        let proof = cluster.prove().await;
        if self.json {
            output::json(&as_json(cluster, &proof))?;
        } else {
            as_lines(cluster, &proof).into_iter().map(output::printable).try_for_each(output::data)?;
        }
        proof.failure.map_or(Ok(ExitCode::SUCCESS), |failure| Err(failure.into()))
    }

    async fn check_each(&self, clusters: &[Arc<Cluster>]) -> Result {
        let width = clusters.iter().map(|cluster| cluster.name().chars().count()).max().unwrap_or(0);
        let prove = async |cluster: Arc<Cluster>| {
            let proof = cluster.prove().await;
            cluster.close().await;
            (cluster, proof)
        };
        let mut proofs = stream::iter(clusters.iter().cloned()).map(prove).buffered(AT_ONCE);
        let mut results = Vec::new();
        let mut failed = Vec::new();
        while let Some((cluster, proof)) = proofs.next().await {
            let name = cluster.name().to_owned();
            if self.json {
                results.push(as_json(&cluster, &proof));
            } else {
                output::data(output::printable(format_args!("{name:width$}  {}", as_one_line(&proof))))?;
            }
            failed.extend(proof.failure.map(|_| name));
        }
        if self.json {
            output::json(&results)?;
        }
        if failed.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        Err(Error::failed(format!("{} of {} clusters failed: {}", failed.len(), clusters.len(), failed.join(", "))))
    }
}

fn as_one_line(proof: &Proof) -> String {
    match (&proof.failure, &proof.identity) {
        (Some(failure), _) => format!("FAILED  {}", failure.one_line()),
        (None, Some(you)) => format!("ok      you are {}", you.username),
        (None, None) => "ok".to_owned(),
    }
}

fn as_lines(cluster: &Cluster, proof: &Proof) -> Vec<String> {
    let mut lines: Vec<_> =
        proof.steps.iter().map(|step| format!("ok {:>6} ms  {}", step.took.as_millis(), step.name)).collect();
    lines.push(match (cluster.failed_step(proof), &proof.identity) {
        // The cause follows on stderr.
        (Some(step), _) => format!("FAILED        {step}"),
        (None, Some(you)) => format!("You are {}, in the groups: {}", you.username, you.groups.join(", ")),
        (None, None) => {
            "The cluster did not say who you are: there is no credential, it is older than 1.28, or you may not ask"
                .to_owned()
        }
    });
    lines
}

fn as_json(cluster: &Cluster, proof: &Proof) -> serde_json::Value {
    let steps: Vec<_> =
        proof.steps.iter().map(|step| json!({ "name": step.name, "milliseconds": step.took.as_millis() })).collect();
    let error = proof
        .failure
        .as_ref()
        .map(|failure| json!({ "step": cluster.failed_step(proof), "message": failure.message, "hint": failure.hint }));
    json!({ "cluster": cluster.name(), "ok": error.is_none(), "steps": steps, "identity": proof.identity, "error": error })
}
