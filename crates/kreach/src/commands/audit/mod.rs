//! `kreach audit`: who can connect to every cluster that the caller's logins can see.

mod show;

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use kreach_audit::{Accepted, Audit, Cloud, Fix, Report, Selection, State};
use kreach_console::error::{Error, Result, found_if};
use kreach_console::output;
use kreach_console::terminal::Terminal;
use kreach_net::proxy::EnvironmentProxy;

const PROGRESS_EVERY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach audit
  kreach audit --organization OrganizationAccountAccessRole --accept accepted.yaml --sarif
  kreach audit --profile prod --region eu-west-1,us-east-1 --fix allowlists")]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    /// A file that lists the findings which you accept, each with its reason
    #[arg(long, value_name = "FILE")]
    accept: Option<PathBuf>,
    /// Write an APIAllowlist for each open cluster into this folder, for you to review. Nothing is applied
    #[arg(long, value_name = "DIR")]
    fix: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "sarif")]
    json: bool,
    /// Print the report as SARIF, for a code-scanning dashboard
    #[arg(long)]
    sarif: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where to look (with commas between several)")]
struct Place {
    /// Only these clouds: aws, azure or google [default: those of --profile, --subscription and --project, else all]
    #[arg(long, value_delimiter = ',')]
    cloud: Vec<Cloud>,
    /// Only these AWS profiles [default: every profile, and the current login]
    #[arg(long, value_delimiter = ',', value_parser = filled)]
    profile: Vec<String>,
    /// Read every account of the AWS organization, by assuming the role of this name in each
    #[arg(long, value_name = "ROLE", value_parser = role_name)]
    organization: Option<String>,
    /// Only these AWS regions [default: all that each account has turned on]
    #[arg(long, value_delimiter = ',', value_parser = filled)]
    region: Vec<String>,
    /// Only these Azure subscriptions, by id [default: all, in every tenant of the login]
    #[arg(long, value_delimiter = ',', value_parser = filled)]
    subscription: Vec<String>,
    /// Only these Google Cloud projects [default: all that the login can see]
    #[arg(long, value_delimiter = ',', value_parser = filled)]
    project: Vec<String>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let accepted = self.accept.as_deref().map(Accepted::read).transpose()?;
        let mut report = self.place.audit().await?;
        if let Some(accepted) = accepted {
            accepted.mark(&mut report, jiff::Zoned::now().date()).iter().for_each(output::warning);
        }
        if self.json {
            output::json(&report)?;
        } else if self.sarif {
            output::json(&report.sarif())?;
        } else {
            show::report(&report)?;
        }
        if let Some(folder) = &self.fix {
            write_fixes(&report.fixes()?, folder)?;
        }
        verdict(&report)
    }
}

impl Place {
    async fn audit(self) -> Result<Report> {
        let selection = Selection {
            clouds: self.cloud,
            profiles: self.profile,
            organization_role: self.organization,
            regions: self.region,
            subscriptions: self.subscription,
            projects: self.project,
        };
        selection.check()?;
        let done = Cell::new(0);
        let audit = Audit {
            selection,
            dial: Arc::new(EnvironmentProxy::from_env()),
            mfa_prompt: kreach_reach::mfa_prompt(Terminal::new()),
            on_scope: &|| done.set(done.get() + 1),
        };
        match select(pin!(audit.run()), pin!(tell_progress(&done))).await {
            Either::Left((report, _)) => Ok(report),
            Either::Right((never, _)) => match never {},
        }
    }
}

/// It is silent while nothing is done, because someone may be typing an MFA code.
async fn tell_progress(done: &Cell<usize>) -> Infallible {
    let mut told = 0;
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        if done.get() > told {
            told = done.get();
            output::note(format_args!("checked {told} regions, subscriptions and projects so far"));
        }
    }
}

fn verdict(report: &Report) -> Result {
    let unknown = report.scopes_in(State::Unknown).count();
    let doubt = match unknown {
        0 if report.is_whole() => return Ok(found_if(report.has_findings())),
        0 => Error::failed("nothing was read").with_hint("log in to AWS, Azure or Google Cloud first"),
        _ => Error::failed(format!(
            "{} could not be read whole, and may hold open clusters",
            show::count(unknown, "scope")
        ))
        .with_hint("give the login access, or choose where to look: see `kreach audit --help`"),
    };
    if !report.has_findings() {
        return Err(doubt);
    }
    output::warning(doubt);
    Ok(found_if(true))
}

/// A file that is there already may hold someone's edits.
fn write_fixes(fixes: &[Fix], folder: &Path) -> Result<()> {
    if fixes.is_empty() {
        output::note("no cluster that was read needs an allowlist, so none was written");
        return Ok(());
    }
    fs_err::create_dir_all(folder)?;
    for Fix { file_name, text } in fixes {
        let path = folder.join(file_name);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        match draft.persist_noclobber(&path) {
            Ok(_) => output::note(format_args!("wrote {}", path.display())),
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => {
                output::note(format_args!("left {} as it is", path.display()));
            }
            Err(refused) => return Err(Error::failed(refused.error).within(path.display())),
        }
    }
    Ok(())
}

fn filled(text: &str) -> std::result::Result<String, &'static str> {
    Some(text.trim().to_owned())
        .filter(|text| !text.is_empty())
        .ok_or("it is empty; look for a variable that is not set")
}

fn role_name(text: &str) -> std::result::Result<String, &'static str> {
    if text.starts_with("arn:") {
        return Err("give the role's name alone, which is the same in every account");
    }
    filled(text)
}
