//! `rollback`: lists the saved versions of aws-auth, or restores one.

use std::process::ExitCode;

use kreach_access::identity::ClusterHandle;

use super::apply::{caller, carry_out};
use super::overrides::Overrides;
use super::{Target, show};
use kreach_console::confirm::Confirm;
use kreach_console::error::Result;
use kreach_console::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The version to restore, from --list [default: the newest that differs from what is there]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    /// List the saved versions, newest first, each with its author and what it changed
    #[arg(long, conflicts_with_all = ["to", "force", "confirmed"])]
    list: bool,
    #[command(flatten)]
    overrides: Overrides,
    /// Print the plan or the list as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub(super) async fn run(self) -> Result {
        self.target
            .with_cluster(
                async |cluster| if self.list { self.list(cluster).await } else { self.restore(cluster).await },
            )
            .await
    }

    async fn list(&self, cluster: &ClusterHandle) -> Result {
        let versions = cluster.revisions().await?;
        if self.json {
            output::json(&serde_json::json!({ "versions": versions }))?;
        } else {
            show::lines(versions.iter().map(show::revision))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn restore(&self, cluster: &ClusterHandle) -> Result {
        let version = match self.to {
            Some(version) => version,
            None => cluster.previous_version().await?,
        };
        output::note(format_args!("comparing aws-auth with version {version}"));
        let caller = caller(cluster, &self.overrides).await?;
        let make_plan = async |Overrides { force, confirmed }: &Overrides| {
            cluster.plan_confirmed_rollback(version, caller.as_ref(), *force, confirmed).await
        };
        carry_out(cluster, &self.confirm, self.json, &self.overrides, make_plan).await
    }
}
