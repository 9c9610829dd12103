//! `kreach down`.

use std::process::ExitCode;

use kreach_provision::{Observed, Route, Site, Way, converge, plan};

use super::report::{self, Report};
use super::target::{Target, TargetArgs};
use kreach_console::confirm::Confirm;
use kreach_console::error::Result;
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;

const NEXT: &str = "run `kreach down` again to finish";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach down prod
  kreach down --eks prod --route ssm")]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Remove only this: `lambda` or `ssm` [default: both]
    #[arg(long)]
    route: Option<Route>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confirm: Confirm,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        Signals::catch()?.interrupt(self.go_down()).await.map_err(|error| report::with_next_if_stopped(error, NEXT))
    }

    async fn go_down(&self) -> Result {
        let ui = Terminal::new();
        let Target { name, aws, .. } = self.target.resolve(ui.clone()).await?;
        let arn = Site::arn_of(&aws, &name).await?;
        let mut plans = Vec::new();
        for route in Route::ALL.into_iter().filter(|route| self.route.is_none_or(|chosen| chosen == *route)) {
            let way = Way::to(&arn, route);
            let observed = Observed::read(&aws, &way).await?;
            for foreign in &observed.foreign {
                output::note(format!("leaving {foreign}, which `kreach up` did not make"));
            }
            plans.push((plan::down(&way, &observed), way));
        }
        plans.retain(|(steps, _)| !steps.is_empty());
        if plans.is_empty() {
            // With a mistyped name or the wrong account, finding nothing must not pass for having removed it.
            Site::describe(&aws, &name).await?;
        }
        let steps: Vec<_> = plans.iter().flat_map(|(steps, _)| steps.clone()).collect();
        Report { cluster_arn: &arn, steps: &steps, ..Report::default() }.show(self.json)?;
        if self.dry_run || steps.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        self.confirm.ask(&format!("Remove these? Everyone who reaches {name} this way will lose that route.")).await?;
        for (index, (_, way)) in plans.iter().enumerate() {
            converge(&aws, way, |observed| Ok(plan::down(way, observed)), &*ui).await.map_err(|mut unfinished| {
                unfinished.steps.extend(plans[index + 1..].iter().flat_map(|(steps, _)| steps.clone()));
                report::unfinished(unfinished, NEXT)
            })?;
        }
        for (_, Way { route, .. }) in &plans {
            output::note(format!("the `{route}` way in is gone; `kreach up --route {route}` would make it again"));
        }
        output::note("kreach.yaml is unchanged");
        Ok(ExitCode::SUCCESS)
    }
}
