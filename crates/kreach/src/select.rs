//! The arguments that choose a cluster, shared by every command that needs one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kreach_google::gke::ClusterName;
use kreach_reach::cluster::{EksSpec, GkeSpec};
use kreach_reach::config::{self, ClusterSpec, Config, Entry, RouteTimeout, TlsMode};
use kreach_reach::hops::HopSpec;
use kreach_reach::tunnel::lend_route_to_plugin;
use kreach_reach::{Cluster, Ui};

use kreach_console::error::{Error, Result};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Route options")]
pub(crate) struct Selection {
    #[arg(from_global)]
    config: Option<PathBuf>,
    #[arg(long, value_name = "HOP", help = via_help())]
    via: Vec<String>,
    /// Use the EKS cluster with this name or ARN in place of CLUSTER
    #[arg(long, value_name = "NAME")]
    eks: Option<String>,
    /// Use this GKE cluster in place of CLUSTER, written as PROJECT/LOCATION/NAME
    #[arg(long, value_name = "CLUSTER", conflicts_with_all = ["eks", "context"], value_parser = gke_name)]
    gke: Option<ClusterName>,
    /// The context of your kubeconfig that the cluster comes from [default: the cluster's, else the current one]
    #[arg(long, value_name = "NAME", conflicts_with = "eks")]
    context: Option<String>,
    /// The AWS profile for an `eks` cluster and for hops that name none [default: the cluster's, else your environment's]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The AWS region for an `eks` cluster and for hops that name none [default: the cluster's, else your environment's]
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// Where a client's TLS ends: `local`, in kreach, or `end-to-end` [default: the cluster's, else end-to-end]
    #[arg(long, value_name = "MODE")]
    tls: Option<TlsMode>,
}

fn gke_name(text: &str) -> std::result::Result<ClusterName, String> {
    text.parse().map_err(|failure: kreach_net::Failure| failure.one_line())
}

fn via_help() -> String {
    let forms = HopSpec::via_forms();
    format!(
        "A hop, written as {forms}; repeat it for a chain. It replaces CLUSTER's route. Without CLUSTER or --config, \
         no kreach.yaml is read, and the route leads to --eks, to --gke or to your kubeconfig's current context"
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

impl WaitOptions {
    pub(crate) fn cluster(&self, mut entry: Entry, ui: Arc<dyn Ui>) -> Arc<Cluster> {
        entry.spec.lazy |= self.lazy;
        entry.spec.route_timeout = self.route_timeout.or(entry.spec.route_timeout);
        Cluster::new(entry, ui)
    }
}

/// For the commands that take several clusters.
#[derive(Debug, Clone, clap::Args)]
pub(crate) struct Several {
    /// A cluster from kreach.yaml, a pattern such as 'prod-*', or several with commas between; optional when the file
    /// has only one
    #[arg(value_name = "CLUSTER")]
    clusters: Option<String>,
    /// Take every cluster of kreach.yaml
    #[arg(long, conflicts_with = "clusters")]
    all: bool,
}

impl Several {
    pub(crate) fn names(&self) -> Option<&str> {
        if self.all { Some("*") } else { self.clusters.as_deref() }
    }

    /// Whether the answer must be a list, however many clusters there turn out to be.
    pub(crate) fn is_list(&self) -> bool {
        self.names().is_some_and(config::is_pattern)
    }
}

impl Selection {
    /// Nothing is connected yet. Close the cluster when done.
    pub(crate) fn cluster(&self, name: Option<&str>, ui: Arc<dyn Ui>) -> Result<Arc<Cluster>> {
        let cluster = Cluster::new(only_one(self.entries(name)?)?, ui);
        lend_route_to_plugin(&cluster);
        Ok(cluster)
    }

    /// The file that was named, for a kreach that the child starts in another folder.
    pub(crate) fn named_file(&self) -> Option<PathBuf> {
        std::path::absolute(self.config.as_ref()?).ok()
    }

    /// `names` is a comma-separated list of names and patterns.
    pub(crate) fn clusters(
        &self,
        names: Option<&str>,
        wait: &WaitOptions,
        ui: &Arc<dyn Ui>,
    ) -> Result<Vec<Arc<Cluster>>> {
        Ok(self.entries(names)?.into_iter().map(|entry| wait.cluster(entry, ui.clone())).collect())
    }

    pub(crate) fn entries(&self, names: Option<&str>) -> Result<Vec<Entry>> {
        let here = std::env::current_dir()?;
        let mut entries = match (&self.eks, names) {
            (Some(_), Some(_)) => {
                return Err(Error::usage("--eks stands in place of CLUSTER").with_hint("give only one"));
            }
            (None, Some(_)) if self.gke.is_some() => {
                return Err(Error::usage("--gke stands in place of CLUSTER").with_hint("give only one"));
            }
            (None, None) if let Some(cluster) = &self.gke => {
                let spec = ClusterSpec { gke: Some(GkeSpec::named(cluster)), ..ClusterSpec::default() };
                vec![Entry { name: cluster.name.clone(), root: here, spec }]
            }
            (Some(name), None) => {
                let spec = ClusterSpec { eks: Some(EksSpec::named(name)), ..ClusterSpec::default() };
                vec![Entry { name: EksSpec::short_name(name).to_owned(), root: here, spec }]
            }
            (None, None) if !self.via.is_empty() && self.config.is_none() => {
                vec![Entry { name: "default".to_owned(), root: here, spec: ClusterSpec::default() }]
            }
            (None, names) => from_file(&Config::load(&config_file(self.config.as_deref())?)?, names)?,
        };
        for entry in &mut entries {
            entry.spec.aws_override.profile = self.profile.as_deref().map(Into::into);
            entry.spec.aws_override.region = self.region.as_deref().map(Into::into);
        }
        match (&self.context, &mut entries[..]) {
            (None, _) => {}
            (Some(context), [only]) => only.spec.set_context(context)?,
            (Some(_), _) => return Err(Error::usage("--context takes one cluster").with_hint("run it once for each")),
        }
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

pub(crate) fn only_one(entries: Vec<Entry>) -> Result<Entry> {
    let refusal = |_| Error::usage("this command takes one cluster").with_hint("run it once for each");
    <[Entry; 1]>::try_from(entries).map(|[entry]| entry).map_err(refusal)
}

/// The path that an entry has under `key`, for a command that was given no `--file`.
#[cfg(feature = "full")]
pub(crate) fn in_place_of_file(entry: &Entry, key: &str, written: Option<&str>) -> Result<PathBuf> {
    let written = written.ok_or_else(|| {
        Error::usage(format!("`{}` names no {key}", entry.name))
            .with_hint(format!("give --file, or add `{key}: PATH` to its entry"))
    })?;
    Ok(kreach_os::paths::resolve(&entry.root, written))
}

/// The kreach.yaml that was given, else the nearest, else the user's own.
pub(crate) fn config_file(given: Option<&Path>) -> Result<PathBuf> {
    match given {
        Some(path) => Ok(path.to_owned()),
        None => config::locate_or_users(&std::env::current_dir()?)?.ok_or_else(no_file),
    }
}

pub(crate) fn from_file(config: &Config, names: Option<&str>) -> Result<Vec<Entry>> {
    // Under `kreach run` or `kreach shell`, the clusters are chosen already.
    let outer = std::env::var("KREACH_CLUSTER").ok();
    let outer = outer.as_deref().filter(|outer| outer.split(',').all(|name| config.entry(Some(name)).is_ok()));
    let Some(names) = names.or(outer) else { return Ok(vec![config.entry(None)?]) };
    let mut entries: Vec<Entry> = Vec::new();
    for name in names.split(',').map(str::trim) {
        for entry in config.matching(name)? {
            if entries.iter().all(|other| other.name != entry.name) {
                entries.push(entry);
            }
        }
    }
    Ok(entries)
}

fn no_file() -> Error {
    Error::usage(format!("there is no {} in this folder or any above it", config::FILE_NAME))
        .with_hint("write one with `kreach init`, name one with --config, or give the route with --via ssh://USER@HOST")
}
