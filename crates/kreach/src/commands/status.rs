//! `kreach status`: the on-demand contexts with their tunnels, and the proxies in the background.

use jiff::{SignedDuration, Timestamp};
use kreach_reach::on_demand::{BackgroundProxy, StateFolder, Status};

use kreach_console::error::Result;
use kreach_console::output;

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
        let (slots, proxies) = super::stop::chosen(self.cluster.as_deref())?;
        let (mut statuses, outcome) = super::stop::each(&slots, StateFolder::status).await;
        statuses.sort_by(|one, other| (&one.cluster, &one.config).cmp(&(&other.cluster, &other.config)));
        if self.json {
            let proxies = proxies.iter().map(|proxy| Listed::Proxy { proxy, background: true });
            output::json(&statuses.iter().map(Listed::Context).chain(proxies).collect::<Vec<_>>())?;
        } else if slots.is_empty() && proxies.is_empty() {
            output::note("there is no on-demand context; add one with `kreach kubeconfig CLUSTER --merge`");
        } else {
            let names = statuses.iter().map(|status| &status.cluster).chain(proxies.iter().map(|proxy| &proxy.cluster));
            let width = names.map(|name| name.chars().count()).max().unwrap_or(0);
            let lines = statuses.iter().map(|status| line(status, width));
            let mut lines = lines.chain(proxies.iter().map(|proxy| proxy_line(proxy, width)));
            lines.try_for_each(|line| output::data(output::printable(line)))?;
        }
        outcome
    }
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Listed<'a> {
    Context(&'a Status),
    Proxy {
        #[serde(flatten)]
        proxy: &'a BackgroundProxy,
        background: bool,
    },
}

fn proxy_line(BackgroundProxy { cluster, port, pid, variables, fault, .. }: &BackgroundProxy, width: usize) -> String {
    let state =
        fault.as_ref().map_or_else(|| format!("running as pid {pid}"), |fault| format!("down as pid {pid}: {fault}"));
    format!("{cluster:width$}  127.0.0.1:{port}  a proxy, {state}  (variables in {})", variables.display())
}

fn line(status: &Status, width: usize) -> String {
    let state = match &status.tunnel {
        None => status.starting.map_or_else(|| "stopped".to_owned(), |pid| format!("starting as pid {pid}")),
        Some(tunnel) if let Some(fault) = &tunnel.fault => format!("down as pid {}: {fault}", tunnel.pid),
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
