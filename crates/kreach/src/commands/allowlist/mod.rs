//! `kreach allowlist`: who may connect to an API endpoint.

mod lease;
mod remove;
mod show;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use kreach_access::allowlist::{self, Action, Allowlist, Caller, Clouds, Consent, Options, Plan, Progress, Run};
use kreach_net::Failure;
use kreach_reach::config::Config;

use crate::select::{config_file, in_place_of_file};
use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result, found_if};
use kreach_console::output;
use kreach_console::terminal::Terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show what `apply` would change, and why
    ///
    /// Exits 3 if the port would still admit everyone.
    Plan {
        #[command(flatten)]
        planning: Planning,
        /// Also exit 3 if there is anything to change
        #[arg(long)]
        check: bool,
    },
    /// Make the endpoint admit the ranges of an allowlist
    ///
    /// Adds what is missing, sees that it is in effect, and only then removes what is stale. Exits 3 if the port still
    /// admits everyone.
    Apply {
        #[command(flatten)]
        planning: Planning,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Explain every rule that admits traffic to the port, even those that kreach does not manage
    ///
    /// Changes nothing. Exits 3 if there is a finding.
    Audit {
        #[command(flatten)]
        file: File,
        /// Print the audit as JSON
        #[arg(long)]
        json: bool,
    },
    /// Admit one address for a set time, or for the length of one command; list or end such leases
    Lease(lease::Args),
    /// Remove the entries that an allowlist made, on every port of its target
    ///
    /// Also names the entries that were made under another name, as a renamed allowlist leaves them. Exits 3 if the
    /// port still admits everyone.
    Remove(remove::Args),
}

#[derive(clap::Args)]
pub(crate) struct File {
    /// A file or folder with an APIAllowlist object, or `-` for standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// A cluster from kreach.yaml, whose `allowlist` is read in place of --file
    #[arg(conflicts_with = "file", required_unless_present = "file")]
    cluster: Option<String>,
    #[arg(from_global)]
    config: Option<PathBuf>,
    /// The allowlist's metadata.name, if the file holds several
    #[arg(long)]
    name: Option<String>,
    /// How long to wait for a NAT gateway, a cluster's update or a Cluster API provider
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = duration)]
    wait: Duration,
}

#[derive(clap::Args)]
pub(crate) struct CallerArgs {
    /// The public address of the machine that kreach runs on, which an allowlist must not cut off [default: ask
    /// --address-service]
    #[arg(long, value_name = "ADDRESS")]
    caller: Option<IpAddr>,
    /// A service that answers with that public address. It is asked only when the address is needed
    #[arg(long, value_name = "URL", env = "KREACH_ADDRESS_SERVICE", default_value = allowlist::DEFAULT_ADDRESS_SERVICE)]
    address_service: String,
}

impl CallerArgs {
    /// The same choice, for another kreach's command line.
    pub(crate) fn argument(&self) -> Option<String> {
        match self.caller() {
            Caller::At(address) => Some(format!("--caller={address}")),
            Caller::Ask(url) => (url != allowlist::DEFAULT_ADDRESS_SERVICE).then(|| format!("--address-service={url}")),
        }
    }

    pub(crate) fn caller(&self) -> Caller {
        self.caller.map_or_else(|| Caller::Ask(self.address_service.clone()), Caller::At)
    }
}

#[derive(clap::Args)]
pub(crate) struct Planning {
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    caller: CallerArgs,
    /// Let the one refused change that has this digest through; the refusal gives it
    #[arg(long = "confirm", value_name = "DIGEST")]
    digests: Vec<String>,
    /// Go ahead with the plan as it is now, even if that cuts off the cluster's nodes or this machine
    #[arg(long)]
    force: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        let clouds = Clouds::new(None).with_mfa_prompt(kreach_reach::mfa_prompt(Terminal::new()));
        match self {
            Self::Plan { planning, check } => {
                let run = planning.open(&clouds).await?;
                let plan = or_tell_if_open(run.admits_everyone(), planning.shown_plan(&run).await).await?;
                Ok(found_if(still_open(&plan, "would still admit") || (check && plan.has_changes())))
            }
            Self::Apply { planning, confirm } => {
                let run = planning.open(&clouds).await?;
                or_tell_if_open(run.admits_everyone(), apply(&run, &planning, &confirm).await).await
            }
            Self::Audit { file, json } => {
                // An audit has no guard, so it never needs the caller.
                let options = file.options(Caller::At([0, 0, 0, 0].into()), false);
                let audit = Run::open(&file.read()?, &clouds, options).await?.audit().await?;
                show::audit(&audit, json)?;
                Ok(found_if(!audit.findings.is_empty()))
            }
            Self::Lease(args) => args.run(&clouds).await,
            Self::Remove(args) => args.run(&clouds).await,
        }
    }
}

async fn apply(run: &Run<'_>, planning: &Planning, confirm: &Confirm) -> Result {
    let plan = planning.shown_plan(run).await?;
    if plan.has_changes() {
        confirm.ask(&format!("Apply this to {}?", plan.target)).await?;
    }
    let left = run.apply(plan, consent(confirm)).await?;
    Ok(found_if(still_open(&left, "still admits")))
}

fn consent(confirm: &Confirm) -> Consent {
    if confirm.yes { Consent::AnyPlan } else { Consent::AsShown }
}

/// A failure must not hide that the port is open.
async fn or_tell_if_open<T>(
    is_open: impl Future<Output = std::result::Result<bool, Failure>>,
    outcome: Result<T>,
) -> Result<T> {
    if outcome.is_err() && is_open.await.is_ok_and(|is_open| is_open) {
        warn_of_open_port();
    }
    outcome
}

fn warn_of_open_port() {
    output::warning("the port admits everyone now; `kreach allowlist audit` shows through what");
}

impl Planning {
    async fn open<'a>(&self, clouds: &'a Clouds) -> Result<Run<'a>> {
        Ok(Run::open(&self.file.read()?, clouds, self.options()).await?.confirming(self.digests.clone()))
    }

    fn options(&self) -> Options<'static> {
        self.file.options(self.caller.caller(), self.force)
    }

    /// Fails, once it is shown, if it is refused.
    async fn shown_plan(&self, run: &Run<'_>) -> Result<Plan> {
        let plan = run.plan().await?;
        show::plan(&plan, self.json)?;
        refuse(&plan)?;
        Ok(plan)
    }
}

impl File {
    fn read(&self) -> Result<Allowlist> {
        let path = self.file.clone().map_or_else(|| self.of_cluster(), Ok)?;
        Ok(allowlist::read_from(&path, self.name.as_deref())?)
    }

    fn of_cluster(&self) -> Result<PathBuf> {
        let entry = Config::load(&config_file(self.config.as_deref())?)?.entry(self.cluster.as_deref())?;
        in_place_of_file(&entry, "allowlist", entry.spec.allowlist.as_deref())
    }

    fn options(&self, caller: Caller, force: bool) -> Options<'static> {
        Options { caller, force, patience: self.wait, companions: Vec::new(), progress: &tell }
    }
}

fn tell(progress: Progress<'_>) {
    match progress {
        Progress::Waiting(what) => output::note(format_args!("waiting for {what}")),
        Progress::Wrote(line) if line.action == Action::Add => output::note(format_args!("added {}", line.source)),
        Progress::Wrote(line) if line.action == Action::Remove && line.has_side_door() => {
            output::note(format_args!("took {} off the list, but a side door still admits it", line.source));
        }
        Progress::Wrote(line) if line.action == Action::Remove => output::note(format_args!("removed {}", line.source)),
        Progress::Wrote(_) => {}
    }
}

fn refuse(plan: &Plan) -> Result<()> {
    if plan.refusals.is_empty() {
        return Ok(());
    }
    let messages: Vec<_> = plan.refusals.iter().map(|refusal| &*refusal.message).collect();
    let or_force = plan.digest.as_ref().map(|digest| {
        format!(", or allow this one change with --confirm {digest} (--force allows whatever the plan is when it runs)")
    });
    let or_force = or_force.unwrap_or_default();
    Err(Error::failed(messages.join("\n  and ")).with_hint(format_args!("{}{or_force}", plan.ways_through())))
}

fn still_open(plan: &Plan, verb: &str) -> bool {
    if plan.admits_everyone {
        output::warning(format_args!(
            "port {} {verb} everyone; `exclusive: true` removes others' entries for the port, \
             and a side door has to be closed where it is",
            plan.port
        ));
    }
    plan.admits_everyone
}

/// Such as `90s`, `1h30m` or `2d`.
fn duration(text: &str) -> std::result::Result<Duration, String> {
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let signed = text.parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours));
    signed.ok().and_then(|signed| signed.try_into().ok()).ok_or_else(|| "write one like 90s, 1h30m or 2d".to_owned())
}
