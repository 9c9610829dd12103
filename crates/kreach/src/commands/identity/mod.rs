//! `kreach identity`: who may log in to a cluster.

mod apply;
mod client;
mod inspect;
mod migrate;
mod overrides;
mod report;
mod rollback;
mod show;

use std::path::PathBuf;

use kreach_access::identity::{ClusterHandle, EksCluster};

use crate::select::{Selection, in_place_of_file, only_one};
use kreach_console::error::Result;
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show each entry of aws-auth that is broken, shadowed or can never match
    ///
    /// Exits 3 if there is an error; warnings alone do not count.
    Lint(inspect::Lint),
    /// Say which Kubernetes user and groups an IAM principal logs in as, and by which entry
    ///
    /// Exits 3 if the principal is not mapped.
    Who(inspect::Who),
    /// List each IAM principal with what it can do, and the entry, binding or policy that allows it
    ///
    /// Exits 3 if a principal no longer exists in IAM, or if everyone is an administrator. Otherwise it exits 1 if IAM could not be asked.
    Report(report::Args),
    /// Show what `apply` would change
    Plan(apply::PlanArgs),
    /// Write IAMIdentityMapping manifests to aws-auth or to access entries
    ///
    /// Shows the plan and asks first. Entries that the same --owner applied before, and that the files no longer hold,
    /// are removed. All other entries are left alone.
    Apply(apply::ApplyArgs),
    /// Print the access that is in effect as IAMIdentityMapping manifests, to start from; changes nothing
    Import(inspect::Import),
    /// Create EKS access entries for what aws-auth grants
    Migrate(migrate::Args),
    /// Restore an earlier version of aws-auth
    Rollback(rollback::Args),
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        match self {
            Self::Lint(args) => args.run().await,
            Self::Who(args) => args.run().await,
            Self::Report(args) => args.run().await,
            Self::Plan(args) => args.run().await,
            Self::Apply(args) => args.run().await,
            Self::Import(args) => args.run().await,
            Self::Migrate(args) => args.run().await,
            Self::Rollback(args) => args.run().await,
        }
    }
}

#[derive(clap::Args)]
struct Target {
    /// A cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

impl Target {
    fn mappings(&self) -> Result<PathBuf> {
        let entry = only_one(self.selection.entries(self.cluster.as_deref())?)?;
        in_place_of_file(&entry, "mappings", entry.spec.mappings.as_deref())
    }

    /// Runs `work` on the cluster, and closes the route however that ends.
    async fn with_cluster<T>(&self, work: impl AsyncFnOnce(&ClusterHandle) -> Result<T>) -> Result<T> {
        let cluster = self.selection.cluster(self.cluster.as_deref(), Terminal::new())?;
        let work = async {
            let eks = cluster.eks().await?.map(|(aws, name)| EksCluster { aws, name });
            if eks.is_none() && cluster.server().await?.target.host().contains(".eks.") {
                output::warning("access entries can override aws-auth; name the cluster with `eks` to check them too");
            }
            work(&ClusterHandle { client: client::kube_client(cluster.clone()), eks }).await
        };
        let outcome = Signals::catch()?.interrupt(work).await;
        cluster.close().await;
        outcome
    }
}
