//! Which EKS cluster is meant, and with which login.

use std::path::PathBuf;
use std::sync::Arc;

use kreach_cloud::aws::Aws;
use kreach_cluster::Cluster;
use kreach_cluster::config::{ClusterSpec, Config, Entry};
use kreach_net::FailureKind;
use kreach_reach::Ui;
use serde_json::{Value, json};

use crate::select::config_file;
use kreach_console::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct TargetArgs {
    /// An `eks` cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    /// Use this EKS cluster in place of CLUSTER
    #[arg(long, value_name = "NAME", conflicts_with = "cluster", value_parser = cluster_name)]
    pub eks: Option<String>,
    /// The region of --eks [default: that of your environment or profile]
    #[arg(long, requires = "eks", conflicts_with = "cluster")]
    region: Option<String>,
    /// The AWS profile for --eks [default: the standard chain of credentials]
    #[arg(long, requires = "eks", conflicts_with = "cluster")]
    profile: Option<String>,
    #[arg(from_global)]
    pub config: Option<PathBuf>,
}

pub(super) struct Target {
    /// Its name in kreach.yaml.
    pub entry: String,
    /// Its name in EKS.
    pub name: String,
    pub aws: Aws,
}

impl TargetArgs {
    pub(super) async fn resolve(&self, ui: Arc<dyn Ui>) -> Result<Target> {
        let entry = match &self.eks {
            Some(name) => {
                let spec = serde_json::from_value(self.source(name, self.region.as_deref())).map_err(Error::usage)?;
                let spec = ClusterSpec { eks: Some(spec), ..Default::default() };
                Entry { name: name.clone(), root: std::env::current_dir()?, spec }
            }
            None => {
                let file = config_file(self.config.as_deref())
                    .map_err(|error| error.with_hint("name the cluster with --eks NAME"))?;
                Config::load(&file)?.entry(self.cluster.as_deref())?
            }
        };
        Target::of(entry, ui).await
    }

    /// What goes under `eks` in kreach.yaml.
    pub(super) fn source(&self, name: &str, region: Option<&str>) -> Value {
        let keys = [("name", Some(name)), ("region", region), ("profile", self.profile.as_deref())];
        keys.into_iter().filter_map(|(key, value)| Some((key, json!(value?)))).collect()
    }
}

impl Target {
    /// Fails if the login leads to another server than the entry's `server`. The cluster itself may have gone.
    pub(super) async fn of(entry: Entry, ui: Arc<dyn Ui>) -> Result<Self> {
        let has_expectation = entry.spec.server.is_some();
        let cluster = Cluster::new(entry, ui);
        let (aws, name) = cluster.eks().await?.ok_or_else(|| {
            Error::usage(format!("`{}` is not an `eks` cluster", cluster.name()))
                .with_hint("name the EKS cluster with --eks; for any other, give its entry a `via`")
        })?;
        if has_expectation
            && let Err(failure) = cluster.real_target().await
            && failure.kind != FailureKind::Missing
        {
            return Err(failure.into());
        }
        Ok(Self { entry: cluster.name().to_owned(), name, aws })
    }
}

fn cluster_name(text: &str) -> std::result::Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_name { Ok(text.to_owned()) } else { Err("give the cluster's name in EKS, and not its ARN") }
}
