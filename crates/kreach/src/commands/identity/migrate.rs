//! `migrate`: from aws-auth to access entries. All that can be checked is checked before each one-way step.

use std::process::ExitCode;

use kreach_access::identity::{ClusterHandle, Migration, MigrationAction, Mode, Principal, Refusal};

use super::overrides::{Overrides, way_through};
use super::{Target, show};
use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result};
use kreach_console::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also change the authentication mode to API_AND_CONFIG_MAP or API. This can never be undone
    #[arg(long)]
    mode: Option<Mode>,
    /// The full ARN, path included, of a role that cannot be looked up in IAM; may be repeated
    #[arg(long, value_name = "ARN")]
    principal: Vec<Principal>,
    /// Show each principal's access before and after, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    overrides: Overrides,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub(super) async fn run(self) -> Result {
        self.target.with_cluster(async |cluster| self.migrate(cluster).await).await.map(|()| ExitCode::SUCCESS)
    }

    async fn migrate(&self, cluster: &ClusterHandle) -> Result<()> {
        self.finish_interrupted(cluster).await?;
        let mut migration = cluster.plan_migration(&self.principal).await?;
        show::migration(&migration, self.json)?;
        if self.dry_run {
            return Ok(());
        }
        let from = migration.mode;
        let to = self.mode.unwrap_or(migration.mode);
        if to < from {
            return Err(Error::usage(format!("the mode is {from}, and EKS cannot go back to {to}")));
        } else if to == Mode::ConfigMap {
            return Err(Error::usage("nothing was changed: the mode is CONFIG_MAP, which has no access entries")
                .with_hint(
                    "pass --mode API_AND_CONFIG_MAP to turn them on; aws-auth keeps working, but there is no way back",
                ));
        }
        let ends_aws_auth = to == Mode::Api && from != Mode::Api;
        let overridden = require_allowed(cluster.migration_refusals(&migration, to).await?, &self.overrides, to)?;
        show::overridden(&overridden);
        match migration.with(MigrationAction::Move).count() {
            0 if from == to => output::note("there is nothing to move"),
            count if from == to => self.confirm.ask(&format!("Create {count} access entries?")).await?,
            count => {
                self.confirm
                    .ask(&format!("Create {count} access entries, and change the mode to {to} for good?"))
                    .await?
            }
        }

        if from == Mode::ConfigMap {
            advance(cluster, Mode::ApiAndConfigMap).await?;
            // EKS makes entries of its own at this step.
            let shown = std::mem::replace(&mut migration, cluster.plan_migration(&self.principal).await?);
            migration.steps.retain(|step| shown.steps.contains(step));
        }
        create_entries(cluster, &migration).await?;
        if ends_aws_auth {
            self.end_aws_auth(cluster, &self.overrides.narrowed_to(&overridden)).await?;
        } else if migration.with(MigrationAction::Blocked).next().is_some() {
            output::warning("what is blocked still depends on aws-auth");
        }
        Ok(())
    }

    async fn finish_interrupted(&self, cluster: &ClusterHandle) -> Result<()> {
        let arns = cluster.interrupted().await?;
        if !arns.is_empty() {
            output::warning(show::listed(
                "an interrupted run left these administrators without their policy",
                arns.iter(),
            ));
        }
        if !arns.is_empty() && !self.dry_run {
            self.confirm.ask("Attach AmazonEKSClusterAdminPolicy to them?").await?;
            cluster.finish_interrupted(&arns).await?;
        }
        Ok(())
    }

    /// Judges by what is there now, as aws-auth may have gained entries during the run.
    async fn end_aws_auth(&self, cluster: &ClusterHandle, overrides: &Overrides) -> Result<()> {
        let now = cluster.plan_migration(&self.principal).await?;
        if now.with(MigrationAction::Move).next().is_some() {
            let heading = "the mode was not changed to API, as these came during the run and would lose their access";
            let late = now.with(MigrationAction::Move).map(|step| &step.subject);
            return Err(Error::failed(show::listed(heading, late)).with_hint("run this again"));
        }
        require_allowed(cluster.migration_refusals(&now, Mode::Api).await?, overrides, Mode::Api)?;
        if let Some(caller) = cluster.caller().await?.filter(|_| !self.overrides.force)
            && !cluster.has_access_entry(&caller).await?
        {
            let message = format!("the mode was not changed to API: you, {caller}, have no access entry");
            return Err(Error::failed(message).with_hint("create one, or pass --force"));
        }
        advance(cluster, Mode::Api).await
    }
}

/// Gives the refusals back if all of them are overridden.
fn require_allowed(mut refusals: Vec<Refusal>, overrides: &Overrides, mode: Mode) -> Result<Vec<Refusal>> {
    if refusals.iter().all(|refusal| overrides.lets_through(refusal)) {
        return Ok(refusals);
    }
    refusals.retain(|refusal| !overrides.lets_through(refusal));
    let outcome = if mode == Mode::Api { "the mode was not changed to API" } else { "nothing was changed" };
    let heading = format!("{outcome}, as these would lose their access");
    let hint = format!("give them access entries or take them out of aws-auth; {}", way_through(&refusals));
    Err(Error::failed(show::listed(&heading, refusals.iter().map(|refusal| &refusal.message))).with_hint(hint))
}

async fn create_entries(cluster: &ClusterHandle, migration: &Migration) -> Result<()> {
    let count = migration.with(MigrationAction::Move).count();
    let failures = cluster.migrate(migration).await?;
    if count > failures.len() {
        output::note(format_args!("created {} access entries", count - failures.len()));
    }
    if failures.is_empty() {
        return Ok(());
    }
    Err(Error::failed(show::listed("these did not move", failures.iter()))
        .with_hint("mend the cause and run this again"))
}

async fn advance(cluster: &ClusterHandle, mode: Mode) -> Result<()> {
    output::note(format_args!("changing the mode to {mode}; EKS can take minutes"));
    cluster.advance_to(mode).await?;
    output::note(format_args!("the mode is now {mode}"));
    Ok(())
}
