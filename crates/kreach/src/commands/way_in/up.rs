//! `kreach up`.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use kreach_cloud::aws::Aws;
use kreach_cluster::cluster::Proof;
use kreach_net::FailureKind;
use kreach_provision::{
    Design, Observed, Route, Site, Unfinished, Way, converge, monthly_cost, plan, policy, terraform,
};
use kreach_reach::Ui;
use serde_json::{Value, json};

use super::entry::EntryFile;
use super::offers;
use super::options::Overrides;
use super::report::{self, Report};
use super::target::{Target, TargetArgs};
use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;

/// A new rule or a new function's network may take a moment to carry packets.
const PROOFS: u32 = 4;
const BETWEEN_PROOFS: Duration = Duration::from_secs(5);
const NEXT: &str = "run `kreach up` again to finish, or `kreach down` to undo";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Print {
    /// A call of the Terraform module that makes the same resources
    Terraform,
    /// The least IAM policy for `up` and `down`
    Policy,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach up --eks prod
  kreach up --eks prod --route ssm --tag team=platform
  kreach up prod --print terraform")]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// The entry's name in kreach.yaml [default: that of --eks]
    #[arg(long, requires = "eks", conflicts_with = "cluster")]
    name: Option<String>,
    /// The kind of route to make, with no search for one that exists: `lambda` or `ssm` [default: the one that `up` made before, else lambda]
    #[arg(long)]
    route: Option<Route>,
    /// Print this, and change nothing
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["json", "dry_run"])]
    print: Option<Print>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let outcome = Signals::catch()?.interrupt(self.go_up(Terminal::new())).await;
        outcome.map_err(|error| report::with_next_if_stopped(error, NEXT))
    }

    async fn go_up(&self, ui: Arc<dyn Ui>) -> Result {
        let Target { entry, name, aws } = self.target.resolve(ui.clone()).await?;
        if let Some(what) = self.print {
            return self.print(what, &aws, &name).await;
        }
        let site = Site::describe(&aws, &name).await?;
        let source = self.target.source(&name, Some(aws.region()));
        let file = EntryFile::locate(self.target.config.as_deref(), self.name.clone().unwrap_or(entry), source, &site)?;
        file.check_is_for(&site, ui.clone()).await?;
        let (way, observed) = self.way(&aws, &site.arn, &file.route()?.unwrap_or_default()).await?;
        let options = self.overrides.options(way.route)?;

        let is_first_time = self.route.is_none() && plan::down(&way, &observed).is_empty();
        let mut existing = if is_first_time { offers::find(&aws, &site, &file, &ui).await? } else { Vec::new() };
        if !self.dry_run && (self.confirm.yes || ui.can_ask()) {
            if let Some((chosen, proof)) = offers::choose(existing, &file, self.confirm.yes, &ui).await? {
                Report { cluster_arn: &site.arn, via: Some(&chosen.via), ..Report::default() }.show(self.json)?;
                return finish(&file, &chosen.via, proof);
            }
            existing = Vec::new();
        }

        let mut design = Design::work_out(&aws, &site, way, options, &observed).await?;
        if let Some(architecture) = design.architecture() {
            design.set_package(self.overrides.package(architecture)?);
        }
        // A route that leads there already may have keys of the user's own.
        let written = file.route()?.filter(|via| via.to_string().contains(&design.way.name));
        let via = written.unwrap_or_else(|| json!([design.way.hop()]));
        file.check(&via)?;
        let steps = plan::up(&design, &observed)?;
        let cost = Some(monthly_cost(&design));
        Report { cluster_arn: &site.arn, existing: &existing, steps: &steps, cost, via: Some(&via) }.show(self.json)?;
        if self.dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        if !steps.is_empty() || file.route()?.is_some_and(|route| route != via) {
            self.confirm
                .ask(&format!("Do this, and make it the route of `{}` in {}?", file.name, file.path.display()))
                .await?;
            let made = converge(&aws, &design.way, |observed| plan::up(&design, observed), &*ui).await;
            made.map_err(|unfinished| report::unfinished(unfinished, NEXT))?;
        }
        finish(&file, &via, prove(&file, &via, &ui).await?)
    }

    /// Of the routes that have been made, the one in kreach.yaml goes first.
    async fn way(&self, aws: &Aws, cluster_arn: &str, written: &Value) -> Result<(Way, Observed)> {
        let written = written.to_string();
        let mut found = Vec::new();
        for route in Route::ALL.into_iter().filter(|route| self.route.is_none_or(|chosen| chosen == *route)) {
            let way = Way::to(cluster_arn, route);
            let observed = Observed::read(aws, &way).await?;
            found.push((way, observed));
        }
        let rank =
            |(way, observed): &(Way, Observed)| (!written.contains(&way.name), plan::down(way, observed).is_empty());
        found.into_iter().min_by_key(rank).ok_or_else(|| Error::failed("there is no such route"))
    }

    async fn print(&self, what: Print, aws: &Aws, name: &str) -> Result {
        let arn = Site::arn_of(aws, name).await?;
        let new = || (Way::to(&arn, self.route.unwrap_or(Route::Lambda)), Observed::default());
        let (way, observed) = match what {
            Print::Policy if self.route.is_some() => new(),
            // Whoever asks for either may have no permission to look.
            _ => self.way(aws, &arn, &Value::Null).await.unwrap_or_else(|error| {
                output::warning(format!("cannot see what `up` has made, so this is for a new way in: {error}"));
                new()
            }),
        };
        let options = self.overrides.options(way.route)?;
        if what == Print::Policy {
            output::json(&policy::for_way(&way, self.overrides.role.as_deref()))?;
        } else {
            let design = Design::work_out(aws, &Site::describe(aws, name).await?, way, options, &observed).await?;
            output::data(terraform::module_call(&design)?)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn prove(file: &EntryFile, via: &Value, ui: &Arc<dyn Ui>) -> Result<Proof> {
    output::note("proving the route");
    let mut tries = 1;
    loop {
        let proof = file.prove(via, ui.clone()).await?;
        let Some(failure) = proof.failure.clone().filter(|_| !proof.reached) else { return Ok(proof) };
        if tries == PROOFS || !matches!(failure.kind, FailureKind::Unreachable | FailureKind::Missing) {
            output::warning(format!(
                "the way in exists, but it does not work yet, so {} is unchanged",
                file.path.display()
            ));
            return Err(report::unfinished(Unfinished { failure, steps: Vec::new() }, NEXT));
        }
        tries += 1;
        tokio::time::sleep(BETWEEN_PROOFS).await;
    }
}

/// The route has reached the API server, so it is written even if the login was refused.
fn finish(file: &EntryFile, via: &Value, proof: Proof) -> Result {
    let new = if file.path.exists() { "" } else { "the new file " };
    if file.write(via)? {
        output::note(format!("wrote the route of `{}` to {new}{}", file.name, file.path.display()));
    }
    if let Some(failure) = proof.failure {
        return Err(Error::failed(format!("the route works, but the login does not: {failure}"))
            .with_hint(failure.hint.unwrap_or_else(|| "run `kreach check`".to_owned())));
    }
    let you = proof.identity.map(|identity| format!(", and you are {}", identity.username)).unwrap_or_default();
    let name = shlex::try_quote(&file.name).unwrap_or_default();
    output::note(format!("the route works{you}; try `kreach run {name} -- kubectl get namespaces`"));
    Ok(ExitCode::SUCCESS)
}
