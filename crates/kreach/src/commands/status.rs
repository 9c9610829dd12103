//! `kreach status`: the on-demand contexts, and which of them have a tunnel.

use jiff::{SignedDuration, Timestamp};
use kreach_reach::on_demand::{StateFolder, Status};

use crate::error::Result;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster to list [default: all of them]
    cluster: Option<String>,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let slots = super::stop::slots(self.cluster.as_deref())?;
        let (mut statuses, outcome) = super::stop::each(&slots, StateFolder::status).await;
        statuses.sort_by(|one, other| (&one.cluster, &one.config).cmp(&(&other.cluster, &other.config)));
        if self.json {
            output::json(&statuses)?;
        } else if slots.is_empty() {
            output::note("there is no on-demand context; add one with `kreach kubeconfig CLUSTER --merge`");
        } else {
            let width = statuses.iter().map(|status| status.cluster.chars().count()).max().unwrap_or(0);
            statuses.iter().try_for_each(|status| output::data(output::printable(line(status, width))))?;
        }
        outcome
    }
}

fn line(status: &Status, width: usize) -> String {
    let state = match &status.tunnel {
        None => status.starting.map_or_else(|| "stopped".to_owned(), |pid| format!("starting as pid {pid}")),
        Some(tunnel) if tunnel.connections > 0 => {
            format!("running as pid {}, connections: {}", tunnel.pid, tunnel.connections)
        }
        Some(tunnel) => {
            let left = SignedDuration::from_secs(tunnel.ends.duration_since(Timestamp::now()).as_secs().max(0));
            format!("running as pid {}, idle, ends in {left:#}", tunnel.pid)
        }
    };
    let changed = if status.changed { "; its entry has changed, so merge it again" } else { "" };
    format!("{:width$}  127.0.0.1:{}  {state}{changed}  ({})", status.cluster, status.port, status.config.display())
}
