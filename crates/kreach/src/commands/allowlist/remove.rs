//! `kreach allowlist remove`.

use kreach_access::allowlist::{Clouds, LeftoverEntries, Plan, Removal, Run};
use serde_json::json;

use super::{Planning, consent, or_tell_if_open, refuse, show, still_open};
use kreach_console::confirm::Confirm;
use kreach_console::error::{Result, found_if};
use kreach_console::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach allowlist remove -f allowlist.yaml
  kreach allowlist remove -f allowlist.yaml --made-by old-name
  kreach allowlist remove -f allowlist.yaml --port 6443")]
pub(crate) struct Args {
    #[command(flatten)]
    planning: Planning,
    /// Remove what the allowlist of this name made on the same target, and not what the one in the file did
    #[arg(long, value_name = "NAME")]
    made_by: Option<String>,
    /// Remove only the entries on this port, such as the one that the allowlist had before
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    #[command(flatten)]
    confirm: Confirm,
}

impl Args {
    pub(super) async fn run(self, clouds: &Clouds) -> Result {
        let Planning { file, digests, .. } = &self.planning;
        let run = Run::open_target(&file.read()?, clouds, self.planning.options()).await?.confirming(digests.clone());
        let removal = run.removal(self.made_by.as_deref(), self.port).await?;
        or_tell_if_open(removal.admits_everyone(), self.remove(&removal).await).await
    }

    async fn remove(&self, removal: &Removal<'_>) -> Result {
        let plans = removal.plans().await?;
        show_removal(removal, &plans, self.planning.json)?;
        plans.iter().try_for_each(refuse)?;
        if let Some(plan) = plans.iter().find(|plan| plan.has_changes()) {
            self.confirm.ask(&format!("Remove this from {}?", plan.target)).await?;
        }
        let left = removal.apply(plans, consent(&self.confirm)).await?;
        Ok(found_if(left.iter().filter(|plan| still_open(plan, "still admits")).count() > 0))
    }
}

fn show_removal(removal: &Removal<'_>, plans: &[Plan], json: bool) -> Result<()> {
    if json {
        plans.iter().flat_map(|plan| &plan.warnings).for_each(output::warning);
        output::json(&json!({ "plans": plans, "otherAllowlists": removal.leftovers() }))?;
    } else {
        plans.iter().try_for_each(|plan| show::plan(plan, false))?;
    }
    for LeftoverEntries { made_by, port, ranges, .. } in removal.leftovers() {
        output::warning(format_args!(
            "the allowlist `{made_by}` keeps {} on port {port}; if that is an old name, run this with --made-by {made_by}",
            ranges.join(", ")
        ));
    }
    Ok(())
}
