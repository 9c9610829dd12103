//! `kreach init`: a first kreach.yaml, from the user's kubeconfig.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use kreach_reach::Ui;
use kreach_reach::config::{self, FILE_NAME};
use kreach_reach::init::{self, Draft};

use crate::error::{Error, Result};
use crate::output;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The contexts to take from your kubeconfig [default: all of them]
    #[arg(value_name = "CONTEXT")]
    contexts: Vec<String>,
    /// The route to all of them, as a hop such as `ssh://ops@bastion`; repeat it for a chain [default: ask for each]
    #[arg(long, value_name = "HOP")]
    via: Vec<String>,
    /// Do not ask for routes; without --via, leave them to be filled in
    #[arg(long, short)]
    yes: bool,
    #[arg(from_global)]
    config: Option<PathBuf>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let path = self.config.clone().unwrap_or_else(|| FILE_NAME.into());
        if path.symlink_metadata().is_ok() {
            return Err(Error::usage(format!("{} exists already", path.display()))
                .with_hint("edit it, or write another with --config FILE"));
        }
        if let (None, Ok(Some(above))) = (&self.config, config::locate(&std::env::current_dir()?)) {
            output::warning(format!("in this folder, the new file will take the place of {}", above.display()));
        }
        let mut drafts = init::drafts(&self.contexts)?;
        if self.via.is_empty() && !self.yes {
            drafts = ask_for_routes(drafts).await?;
        } else {
            drafts.iter_mut().try_for_each(|draft| draft.set_route(&self.via))?;
        }
        let first = drafts.first().ok_or_else(|| Error::failed("nothing was written: every context was skipped"))?;
        let text = init::render(&drafts)?;
        let mut file = fs_err::File::create_new(&path)?;
        file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(&path)))?;

        let names: Vec<_> = drafts.iter().map(|draft| draft.name.as_str()).collect();
        output::note(format!("wrote {} with {}", path.display(), names.join(", ")));
        let mut check = vec!["kreach", "check", &first.name];
        let path = path.to_string_lossy();
        check.extend(self.config.iter().flat_map(|_| ["--config", &path]));
        output::note(format!("now test the route with `{}`", shlex::try_join(check).map_err(Error::failed)?));
        Ok(ExitCode::SUCCESS)
    }
}

async fn ask_for_routes(drafts: Vec<Draft>) -> Result<Vec<Draft>> {
    let terminal = Terminal::new();
    if !terminal.can_ask() {
        return Err(Error::usage("nothing was written: there is no terminal to ask for the route on")
            .with_hint("give it with --via ssh://USER@HOST, or pass --yes to fill it in later"));
    }
    output::note(
        "give each route as hops with spaces between, such as ssh://ops@bastion, ssm://INSTANCE or lambda://FUNCTION; \
         press Enter for none, or type `skip` to leave the context out",
    );
    let mut kept = Vec::new();
    for mut draft in drafts {
        loop {
            let answer = terminal.line(&format!("Route to {}: ", draft.context)).await;
            let answer = answer.ok_or_else(|| Error::failed("nothing was written"))?;
            match answer.split_whitespace().collect::<Vec<_>>()[..] {
                ["skip"] => break,
                ref hops => match draft.set_route(hops) {
                    Ok(()) => break kept.push(draft),
                    Err(failure) => output::warning(failure.one_line()),
                },
            }
        }
    }
    Ok(kept)
}
