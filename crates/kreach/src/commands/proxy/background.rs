//! `kreach proxy --background`. The proxy starts in the foreground, so that questions and Ctrl-C work as they do for any
//! command, and leaves the terminal only once its route is proven.

use std::io;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_os::{child, paths, terminal};
use kreach_reach::on_demand::Registration;
use kreach_reach::{Cluster, Tunnel};
use tokio::io::{AsyncBufReadExt, BufReader};

/// The last line that the proxy's process prints. No assignment looks like it.
const READY: &str = "ready";

/// Runs this command again as the proxy, and returns when that is serving or has failed.
pub(super) async fn start() -> Result {
    let mut proxy = tokio::process::Command::new(std::env::current_exe()?);
    for word in std::env::args_os().skip(1) {
        proxy.args((word == "--background").then_some("--detach")).arg(word);
    }
    // A pipe or a lock that the user's script left open must not stay open for as long as the proxy lives.
    child::withhold_inherited_files();
    let mut proxy = proxy.stdout(Stdio::piped()).spawn()?;
    let mut lines =
        BufReader::new(proxy.stdout.take().ok_or_else(|| Error::failed("the proxy has no output"))?).lines();
    let mut variables = Vec::new();
    while let Some(line) = lines.next_line().await? {
        if line == READY {
            output::data(variables.join("\n"))?;
            return Ok(ExitCode::SUCCESS);
        }
        variables.push(line);
    }
    Ok(child::exit_code(proxy.wait().await?).max(1).into())
}

pub(super) async fn register(tunnel: &Tunnel) -> Result<Registration> {
    let names: Vec<_> = tunnel.clusters().iter().map(|cluster| cluster.name()).collect();
    let root = tunnel.clusters().first().map_or(tunnel.folder(), |cluster| cluster.root());
    Ok(Registration::take(root, &names.join(","), tunnel.port(), variables_file(tunnel)).await?)
}

pub(super) fn detach(registration: &Registration, tunnel: &Tunnel, variables: &str) -> io::Result<()> {
    paths::write_private(&variables_file(tunnel), format!("{variables}\n").as_bytes())?;
    terminal::detach(&registration.log(), || output::data(READY))
}

/// Never returns for a proxy in the foreground.
pub(super) async fn stopped(registration: Option<&Registration>) {
    match registration {
        Some(registration) => registration.stopped().await,
        None => std::future::pending().await,
    }
}

/// The same, and meanwhile lets `kreach status` see a route that is down.
pub(super) async fn serve_until_stopped(registration: Option<&Registration>, clusters: &[Arc<Cluster>]) {
    let Some(registration) = registration else { return std::future::pending().await };
    tokio::select! {
        () = registration.stopped() => {}
        never = registration.report_faults(clusters) => match never {},
    }
}

fn variables_file(tunnel: &Tunnel) -> PathBuf {
    tunnel.folder().join("variables")
}
