//! `kreach allowlist lease`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use kreach_access::allowlist::{Clouds, Lease};
use tokio::process::Command;

use super::{CallerArgs, File, duration};
use crate::child::Child;
use crate::confirm::Confirm;
use crate::error::{Error, Result};
use crate::output;
use crate::session::KREACH_FAILED;
use crate::signals::Signals;

const TERM: Duration = Duration::from_hours(1);
/// Short, because it is renewed, and is how long the rule outlives a `kill -9`.
const COMMAND_TERM: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach allowlist lease -f allowlist.yaml --for 2h
  kreach allowlist lease -f allowlist.yaml --yes -- helm upgrade app ./chart")]
pub(crate) struct Args {
    /// The address to admit [default: this machine's public address]
    address: Option<IpAddr>,
    /// How long the lease lasts, from 1s to 30d; with a command it is renewed until that ends [default: 1h, or 15m with
    /// a command]
    #[arg(long = "for", value_name = "TIME", value_parser = term)]
    term: Option<Duration>,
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
        let own_failure = |error: Error| if self.command.is_empty() { error } else { error.with_status(KREACH_FAILED) };
        let run = self.file.open(clouds, self.caller.caller(), false).await.map_err(own_failure)?;
        let lease = run.lease(self.address).await.map_err(|failure| own_failure(failure.into()))?;
        self.confirm.ask(&format!("Admit {}?", lease.address())).await.map_err(own_failure)?;
        let Some((program, arguments)) = self.command.split_first() else {
            return take(&lease, self.term.unwrap_or(TERM)).await.map(|()| ExitCode::SUCCESS);
        };

        let (term, mut signals) = (self.term.unwrap_or(COMMAND_TERM), Signals::catch()?);
        let outcome = async {
            signals.interrupt(async { take(&lease, term).await.map_err(own_failure) }).await?;
            let mut child = Child::spawn(Command::new(program).args(arguments))?;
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
    match lease.hold(term).await? {
        Some(until) => output::note(format_args!("{} is admitted until {until}", lease.address())),
        None => output::note(format_args!("{} is admitted already, by someone else's rule", lease.address())),
    }
    Ok(())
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
