//! The arguments that choose a cluster, shared by every command that needs one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kreach_reach::cluster::EksSpec;
use kreach_reach::config::{self, ClusterSpec, Config, Entry, RouteTimeout, TlsMode};
use kreach_reach::hops::HopSpec;
use kreach_reach::tunnel::lend_route_to_plugin;
use kreach_reach::{Cluster, Ui};

use crate::error::{Error, Result};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Route options")]
pub(crate) struct Selection {
    #[arg(from_global)]
    config: Option<PathBuf>,
    #[arg(long, value_name = "HOP", help = via_help())]
    via: Vec<String>,
    /// Use this EKS cluster in place of CLUSTER, with the AWS region and credentials of your environment
    #[arg(long, value_name = "NAME")]
    eks: Option<String>,
    /// Where a client's TLS ends: `local`, in kreach, or `end-to-end` [default: the cluster's, else end-to-end]
    #[arg(long, value_name = "MODE")]
    tls: Option<TlsMode>,
}

fn via_help() -> String {
    let forms = HopSpec::via_forms();
    format!(
        "A hop, written as {forms}; repeat it for a chain. It replaces CLUSTER's route. Without CLUSTER or --config, \
         no kreach.yaml is read, and the route leads to --eks or to your kubeconfig's current context"
    )
}

/// For the commands that keep a route up.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Route options")]
pub(crate) struct WaitOptions {
    /// Start even if the cluster or its route does not exist yet, and look again at the first connection
    #[arg(long)]
    lazy: bool,
    /// How long a connection waits for a route that is down, from 1s to 45s [default: the cluster's, else 25s]
    #[arg(long, value_name = "TIME", env = "KREACH_ROUTE_TIMEOUT")]
    route_timeout: Option<RouteTimeout>,
}

impl Selection {
    /// Nothing is connected yet. Close the cluster when done.
    pub(crate) fn cluster(&self, name: Option<&str>, ui: Arc<dyn Ui>) -> Result<Arc<Cluster>> {
        match <[Entry; 1]>::try_from(self.entries(name)?) {
            Ok([entry]) => {
                let cluster = Cluster::new(entry, ui);
                lend_route_to_plugin(&cluster);
                Ok(cluster)
            }
            Err(_) => Err(Error::usage("this command takes one cluster").with_hint("run it once for each")),
        }
    }

    /// `names` is a comma-separated list.
    pub(crate) fn clusters(
        &self,
        names: Option<&str>,
        wait: &WaitOptions,
        ui: &Arc<dyn Ui>,
    ) -> Result<Vec<Arc<Cluster>>> {
        let clusters = self.entries(names)?.into_iter().map(|mut entry| {
            entry.spec.lazy |= wait.lazy;
            entry.spec.route_timeout = wait.route_timeout.or(entry.spec.route_timeout);
            Cluster::new(entry, ui.clone())
        });
        Ok(clusters.collect())
    }

    fn entries(&self, names: Option<&str>) -> Result<Vec<Entry>> {
        let here = std::env::current_dir()?;
        let mut entries = match (&self.eks, names) {
            (Some(_), Some(_)) => {
                return Err(Error::usage("--eks stands in place of CLUSTER").with_hint("give only one"));
            }
            (Some(name), None) => {
                let spec = ClusterSpec { eks: Some(EksSpec::named(name)), ..ClusterSpec::default() };
                vec![Entry { name: name.clone(), root: here, spec }]
            }
            (None, None) if !self.via.is_empty() && self.config.is_none() => {
                vec![Entry { name: "default".to_owned(), root: here, spec: ClusterSpec::default() }]
            }
            (None, names) => from_file(&Config::load(&config_file(self.config.as_deref())?)?, names)?,
        };
        if self.tls.is_some() {
            entries.iter_mut().for_each(|entry| entry.spec.tls = None);
        }
        if !self.via.is_empty() {
            // Parsed here because clap's error would repeat the text, and with it any password.
            let hops = self.via.iter().map(|hop| hop.parse()).collect::<std::result::Result<Vec<_>, String>>();
            let hops = hops.map_err(|why| Error::usage(format!("--via: {why}")))?;
            entries.iter_mut().try_for_each(|entry| entry.spec.set_route(hops.clone()))?;
        }
        if let Some(mode) = self.tls {
            entries.iter_mut().try_for_each(|entry| entry.spec.set_tls(mode))?;
        }
        Ok(entries)
    }
}

/// The kreach.yaml that was given, else the nearest.
pub(crate) fn config_file(given: Option<&Path>) -> Result<PathBuf> {
    match given {
        Some(path) => Ok(path.to_owned()),
        None => config::locate(&std::env::current_dir()?)?.ok_or_else(no_file),
    }
}

fn from_file(config: &Config, names: Option<&str>) -> Result<Vec<Entry>> {
    // Under `kreach run` or `kreach shell`, the clusters are chosen already.
    let outer = std::env::var("KREACH_CLUSTER").ok();
    let outer = outer.as_deref().filter(|outer| outer.split(',').all(|name| config.entry(Some(name)).is_ok()));
    let Some(names) = names.or(outer) else { return Ok(vec![config.entry(None)?]) };
    let mut entries: Vec<Entry> = Vec::new();
    for name in names.split(',').map(str::trim) {
        if entries.iter().all(|entry| entry.name != name) {
            entries.push(config.entry(Some(name))?);
        }
    }
    Ok(entries)
}

fn no_file() -> Error {
    Error::usage(format!("there is no {} in this folder or any above it", config::FILE_NAME))
        .with_hint("write one with `kreach init`, name one with --config, or give the route with --via ssh://USER@HOST")
}
