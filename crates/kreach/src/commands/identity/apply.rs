//! `plan` and `apply`, and the writing that `rollback` shares with them.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use kreach_access::identity::{
    Applied, Backend, Change, ClusterHandle, Plan, Principal, Reason, Request, load_mappings, owner_name,
};
use kreach_net::{Backoff, Failure};

use super::overrides::{Overrides, way_through};
use super::{Target, show};
use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result, found_if};
use kreach_console::output;

const ATTEMPTS: usize = 30;
const HAND_BACK: &str = "; to leave a node role to EKS instead, first apply its mapping alone with `--owner eks \
                         --take-over OWNER`, where OWNER is the one that has it now";

#[derive(clap::Args)]
struct Wanted {
    /// A file or folder of IAMIdentityMapping manifests, or `-` for standard input; may be repeated [default: the
    /// cluster's `mappings`]
    #[arg(long, short)]
    file: Vec<PathBuf>,
    /// Whose entries these are. What this owner applied before, and is not in the files, is removed
    #[arg(long, value_name = "NAME", default_value = "cli", value_parser = owner_name)]
    owner: String,
    /// Where mappings go: aws-auth or access-entries [default: aws-auth, unless the cluster's mode is API]
    #[arg(long)]
    backend: Option<Backend>,
    /// Take the entries that the files list from this other owner; the guards still apply. May be repeated
    #[arg(long, value_name = "OWNER", value_parser = owner_name)]
    take_over: Vec<String>,
    #[command(flatten)]
    overrides: Overrides,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

impl Wanted {
    async fn on<T>(&self, target: &Target, work: impl AsyncFnOnce(&ClusterHandle, &Request) -> Result<T>) -> Result<T> {
        let files = if self.file.is_empty() { vec![target.mappings()?] } else { self.file.clone() };
        let mut request = Request::new(&self.owner, load_mappings(&files)?);
        request.backend = self.backend;
        request.force = self.overrides.force;
        request.confirmed.clone_from(&self.overrides.confirmed);
        request.take_over_from.clone_from(&self.take_over);
        target
            .with_cluster(async |cluster| {
                request.caller = caller(cluster, &self.overrides).await?;
                work(cluster, &request).await
            })
            .await
    }
}

#[derive(clap::Args)]
pub(crate) struct PlanArgs {
    #[command(flatten)]
    wanted: Wanted,
    /// Exit 3 if there is anything to change
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    target: Target,
}

impl PlanArgs {
    pub(super) async fn run(self) -> Result {
        let plan = self.wanted.on(&self.target, async |cluster, request| Ok(cluster.plan(request).await?)).await?;
        show::plan(&plan, self.wanted.json)?;
        refuse(&plan)?;
        Ok(found_if(self.check && !plan.writes_nothing()))
    }
}

#[derive(clap::Args)]
pub(crate) struct ApplyArgs {
    #[command(flatten)]
    wanted: Wanted,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    target: Target,
}

impl ApplyArgs {
    pub(super) async fn run(self) -> Result {
        let apply = async |cluster: &ClusterHandle, request: &Request| {
            let make_plan = async |overrides: &Overrides| {
                let mut request = request.clone();
                request.force = overrides.force;
                request.confirmed.clone_from(&overrides.confirmed);
                cluster.plan(&request).await
            };
            carry_out(cluster, &self.confirm, self.wanted.json, &self.wanted.overrides, make_plan).await
        };
        self.wanted.on(&self.target, apply).await
    }
}

/// With `--force` the caller is only needed to say what is overridden.
pub(super) async fn caller(cluster: &ClusterHandle, overrides: &Overrides) -> Result<Option<Principal>> {
    match cluster.caller().await {
        Err(_) if overrides.force => Ok(None),
        caller => Ok(caller?),
    }
}

/// Shows a plan, asks, and applies it. When someone else writes first it plans again, guards included.
pub(super) async fn carry_out(
    cluster: &ClusterHandle,
    confirm: &Confirm,
    json: bool,
    overrides: &Overrides,
    make_plan: impl AsyncFn(&Overrides) -> std::result::Result<Plan, Failure>,
) -> Result {
    let mut plan = make_plan(overrides).await?;
    let overrides = overrides.narrowed_to(&plan.overridden);
    show::plan(&plan, json)?;
    refuse(&plan)?;
    if plan.writes_nothing() {
        return Ok(ExitCode::SUCCESS);
    }
    confirm.ask(&format!("Write this to {}?", plan.backend)).await?;
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
    for _ in 0..ATTEMPTS {
        match cluster.apply(&plan).await? {
            Applied::Done { failures } if failures.is_empty() => {
                output::note(format_args!("updated {}", plan.backend));
                return Ok(ExitCode::SUCCESS);
            }
            Applied::Done { failures } => {
                let count = format!("{} of {} changes failed", failures.len(), plan.changes.len());
                let error = Error::failed(show::listed(&count, failures.iter().map(|failure| &failure.message)));
                return Err(error.with_hint("the others were made; mend the cause and apply again"));
            }
            Applied::Raced => backoff.wait().await,
        }
        let shown = std::mem::replace(&mut plan, make_plan(&overrides).await?);
        refuse(&plan)?;
        if plan.changes != shown.changes {
            output::warning("someone else changed aws-auth meanwhile, so the plan is now:");
            show::changes(&plan).for_each(output::note);
            confirm.ask("Write this instead?").await?;
        }
    }
    Err(Error::failed("nothing was changed: others keep writing aws-auth first").with_hint("try again"))
}

/// A plan is applied whole or not at all.
fn refuse(plan: &Plan) -> Result<()> {
    if plan.refusals.is_empty() {
        return Ok(());
    }
    let has = |reasons: &[Reason]| plan.refusals.iter().any(|refusal| reasons.contains(&refusal.reason));
    let message = show::listed(
        "this plan is refused, and nothing was changed",
        plan.refusals.iter().map(|refusal| &refusal.message),
    );
    Err(if has(&[Reason::Invalid, Reason::Conflict]) {
        Error::usage(message)
    } else if has(&[Reason::Unwritable]) {
        Error::failed(message)
    } else {
        let hand_back = if plan.refused.iter().any(Change::removes_node_role) { HAND_BACK } else { "" };
        Error::failed(message).with_hint(way_through(&plan.refusals) + hand_back)
    })
}
