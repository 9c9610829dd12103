//! `kreach check`.

use std::process::ExitCode;

use kreach_reach::cluster::Proof;
use serde_json::json;

use crate::error::Result;
use crate::output;
use crate::select::Selection;
use crate::signals::Signals;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let cluster = self.selection.cluster(self.cluster.as_deref(), Terminal::new())?;
        let proof = Signals::catch()?.interrupt(async { Ok(cluster.prove().await) }).await;
        cluster.close().await;
        let proof = proof?;
        if self.json {
            output::json(&as_json(cluster.name(), &proof))?;
        } else {
            as_lines(&proof).into_iter().map(output::printable).try_for_each(output::data)?;
        }
        proof.failure.map_or(Ok(ExitCode::SUCCESS), |failure| Err(failure.into()))
    }
}

fn as_lines(proof: &Proof) -> Vec<String> {
    let mut lines: Vec<_> =
        proof.steps.iter().map(|step| format!("ok {:>6} ms  {}", step.took.as_millis(), step.name)).collect();
    lines.push(match (&proof.failure, &proof.identity) {
        // The cause follows on stderr.
        (Some(failure), _) => {
            failure.step.as_ref().map_or_else(|| "FAILED".to_owned(), |step| format!("FAILED        {step}"))
        }
        (None, Some(you)) => format!("You are {}, in the groups: {}", you.username, you.groups.join(", ")),
        (None, None) => {
            "The cluster did not say who you are: there is no credential, it is older than 1.28, or you may not ask"
                .to_owned()
        }
    });
    lines
}

fn as_json(cluster: &str, proof: &Proof) -> serde_json::Value {
    let steps: Vec<_> =
        proof.steps.iter().map(|step| json!({ "name": step.name, "milliseconds": step.took.as_millis() })).collect();
    let error = proof
        .failure
        .as_ref()
        .map(|failure| json!({ "step": failure.step, "message": failure.message, "hint": failure.hint }));
    json!({ "cluster": cluster, "ok": error.is_none(), "steps": steps, "identity": proof.identity, "error": error })
}
