//! `kreach allowlist lease`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use kreach_access::allowlist::{Admission, Clouds, Lease, Run};
use kreach_os::user;

use super::{CallerArgs, File, duration, or_tell_if_open, show, warn_of_open_port};
use crate::session::KREACH_FAILED;
use kreach_console::confirm::Confirm;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_supervisor::child::Child;

const TERM: Duration = Duration::from_hours(1);
/// Short, because it is renewed, and is how long the rule outlives a `kill -9`.
const COMMAND_TERM: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach allowlist lease -f allowlist.yaml --for 2h
  kreach allowlist lease -f allowlist.yaml --yes -- helm upgrade app ./chart
  kreach allowlist lease -f allowlist.yaml --list
  kreach allowlist lease -f allowlist.yaml --end 198.51.100.7")]
// The one word here is the address.
#[command(mut_arg("cluster", |cluster| cluster.long("cluster")))]
pub(crate) struct Args {
    /// The address to admit, or whose leases to end [default: this machine's public address]
    address: Option<IpAddr>,
    /// How long the lease lasts, from 1s to 30d; with a command it is renewed until that ends [default: 1h, or 15m with
    /// a command]
    #[arg(long = "for", value_name = "TIME", value_parser = term)]
    term: Option<Duration>,
    /// List the target's leases, with who took each and when it ends
    #[arg(long, conflicts_with_all = ["address", "term", "command"])]
    list: bool,
    /// Print the list as JSON
    #[arg(long, requires = "list", conflicts_with_all = ["address", "term", "command", "end"])]
    json: bool,
    /// End every lease on the address now, whoever took it
    #[arg(long, conflicts_with_all = ["list", "term", "command"])]
    end: bool,
    /// End the leases even if the cluster's nodes come from that address
    #[arg(long, requires = "end", conflicts_with_all = ["list", "term", "command"])]
    force: bool,
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    caller: CallerArgs,
    #[command(flatten)]
    confirm: Confirm,
    /// A program to run and its arguments, after `--`. Exits with its status, or 125 if kreach itself failed
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub(super) async fn run(self, clouds: &Clouds) -> Result {
        let run = self.open(clouds).await.map_err(|error| self.own_failure(error))?;
        if self.list {
            show::leases(&run.leases().await?, self.json)?;
            if run.admits_everyone().await? {
                warn_of_open_port();
            }
            return Ok(ExitCode::SUCCESS);
        }
        let outcome = if self.end { self.end_leases(&run).await } else { self.admit(&run).await };
        // After a signal or a failed command, kreach exits without reading the rules again.
        if self.command.is_empty() { or_tell_if_open(run.admits_everyone(), outcome).await } else { outcome }
    }

    /// A mistake in the sources must not keep anyone from seeing or ending a lease.
    async fn open<'a>(&self, clouds: &'a Clouds) -> Result<Run<'a>> {
        let list = self.file.read()?;
        let options = self.file.options(self.caller.caller(), self.force);
        if self.list || self.end {
            return Ok(Run::open_target(&list, clouds, options).await?);
        }
        Ok(Run::open(&list, clouds, options).await?)
    }

    fn own_failure(&self, error: Error) -> Error {
        if self.command.is_empty() { error } else { error.with_status(KREACH_FAILED) }
    }

    async fn end_leases(&self, run: &Run<'_>) -> Result {
        let ending = run.lease_ending(self.address).await?;
        let address = ending.address;
        ending.warnings.iter().for_each(output::warning);
        if ending.leases.is_empty() {
            output::warning(format_args!("{address} has no lease; --list shows those that there are"));
        } else {
            show::leases(&ending.leases, false)?;
            if let Some(refusal) = ending.refusals.first() {
                let or_force = if refusal.forcible { ", or pass --force" } else { "" };
                return Err(Error::failed(&refusal.message).with_hint(format_args!("{}{or_force}", refusal.hint)));
            }
            self.confirm.ask(&format!("End every lease on {address}?")).await?;
        }
        tell(address, &ending.apply().await?);
        Ok(ExitCode::SUCCESS)
    }

    async fn admit(&self, run: &Run<'_>) -> Result {
        let own_failure = |error| self.own_failure(error);
        let lease = run.lease(self.address).await.map_err(|failure| own_failure(failure.into()))?;
        let lease = lease.or_taken_by(&local_user());
        self.confirm.ask(&format!("Admit {}?", lease.address())).await.map_err(own_failure)?;
        let Some((program, arguments)) = self.command.split_first() else {
            return take(&lease, self.term.unwrap_or(TERM)).await.map(|()| ExitCode::SUCCESS);
        };

        let term = self.term.unwrap_or(COMMAND_TERM);
        let mut signals = Signals::catch()?;
        let outcome = async {
            signals.interrupt(async { take(&lease, term).await.map_err(own_failure) }).await?;
            let mut child = Child::spawn(kreach_os::child::command(program).args(arguments))?;
            tokio::select! {
                status = child.wait(&mut signals) => Ok(status?),
                never = renew(&lease, term) => match never {},
            }
        };
        let outcome = outcome.await;
        let ended = signals.interrupt(async { lease.end().await.map_err(|failure| own_failure(failure.into())) }).await;
        if ended.is_err() {
            output::warning("the lease may still be there; it runs out by itself, and the next run sweeps it");
        }
        outcome.and_then(|status| ended.map(|()| status))
    }
}

async fn take(lease: &Lease<'_>, term: Duration) -> Result<()> {
    let admission = lease.admit(term).await?;
    if admission.own_end.is_none() {
        output::note(format_args!("{} is admitted already, by someone else's rule", lease.address()));
    }
    tell(lease.address(), &admission);
    Ok(())
}

/// Says how long the address is admitted, counting all that admits it.
fn tell(address: IpAddr, admission: &Admission) {
    match (&admission.lasting, &admission.longest) {
        (Some(entry), _) => {
            let lease = admission.own_end.map(|until| format!("the lease ends at {until}, but ")).unwrap_or_default();
            output::note(format_args!("{lease}{address} stays admitted by {entry}"));
        }
        (None, Some(longest)) if Some(longest.until) == admission.own_end => {
            output::note(format_args!("{address} is admitted until {}", longest.until));
        }
        (None, Some(longest)) => {
            let taker = longest.by.as_ref().map(|taker| format!(" that {taker} took")).unwrap_or_default();
            output::note(format_args!(
                "{address} is admitted until {}, by another lease{taker}; `lease --end` ends them all",
                longest.until
            ));
        }
        (None, None) => output::note(format_args!("{address} is not admitted now")),
    }
    if admission.admits_everyone {
        warn_of_open_port();
    }
}

/// Such as `ana@laptop`.
fn local_user() -> String {
    let name = user::name().unwrap_or_else(|| format!("uid-{}", user::id()));
    user::host_name().map_or_else(|| name.clone(), |host| format!("{name}@{host}"))
}

/// Two renewals in a row may fail before the lease runs out.
async fn renew(lease: &Lease<'_>, term: Duration) -> Infallible {
    loop {
        tokio::time::sleep(term / 3).await;
        if let Err(failure) = lease.hold(term).await {
            output::warning(format_args!("cannot renew the lease: {}", failure.one_line()));
        }
    }
}

fn term(text: &str) -> std::result::Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(30 * 24);
    let term = Some(duration(text)?).filter(|term| allowed.contains(term));
    term.ok_or_else(|| "a lease lasts from 1s to 30d; for longer, add the address to `from`".to_owned())
}
