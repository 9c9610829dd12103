//! `kreach list`. It resolves no reference, so it asks no cloud and runs no program.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use futures_util::future::join_all;
use kreach_reach::config::{Config, Entry};
use kreach_reach::on_demand::{BackgroundProxy, StateFolder};
use serde::Serialize;

use crate::select::{config_file, from_file};
use kreach_console::error::Result;
use kreach_console::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Names or patterns such as 'prod-*', with commas between
    #[arg(default_value = "*")]
    pattern: String,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[arg(from_global)]
    config: Option<PathBuf>,
}

#[derive(Serialize)]
struct Row {
    cluster: String,
    source: String,
    route: Vec<String>,
    /// That of its background proxy or its on-demand context, if it has either.
    tunnel: Option<&'static str>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let file = config_file(self.config.as_deref())?;
        let entries = from_file(&Config::load(&file)?, Some(&self.pattern))?;
        let proxies = BackgroundProxy::running()?;
        let rows = join_all(entries.into_iter().map(|entry| Row::of(entry, &file, &proxies))).await;
        if self.json { output::json(&rows) } else { show(&rows) }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Row {
    async fn of(Entry { name, root, spec }: Entry, file: &Path, proxies: &[BackgroundProxy]) -> Self {
        let tunnel = match StateFolder::find(file, &name) {
            _ if let Some(proxy) = proxies.iter().find(|proxy| proxy.root == root && proxy.serves(&name)) => {
                Some(if proxy.fault.is_some() { "down" } else { "running" })
            }
            None => None,
            Some(state) => Some(match state.activity().await {
                Ok(Some(tunnel)) if tunnel.fault.is_some() => "down",
                Ok(Some(_)) => "running",
                Ok(None) => "stopped",
                Err(_) => "unknown",
            }),
        };
        let route = spec.via.iter().map(|hop| hop.value.hop().label()).collect();
        Self { cluster: name, source: spec.source_label(), route, tunnel }
    }

    fn cells(&self) -> [String; 4] {
        let route = if self.route.is_empty() { "direct".to_owned() } else { self.route.join(", ") };
        [self.cluster.clone(), self.source.clone(), route, self.tunnel.unwrap_or("-").to_owned()]
    }
}

fn show(rows: &[Row]) -> std::io::Result<()> {
    output::table(["CLUSTER", "SOURCE", "ROUTE", "TUNNEL"], rows.iter().map(Row::cells).collect())
}
