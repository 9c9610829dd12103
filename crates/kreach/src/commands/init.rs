//! `kreach init`: entries for kreach.yaml, from the user's kubeconfig or a cloud account.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::terminal::Terminal;
use kreach_input::Text;
use kreach_net::proxy::EnvironmentProxy;
use kreach_reach::Ui;
use kreach_reach::config::{self, FILE_NAME};
use kreach_reach::init::{self, Draft, Files, Found};
use kreach_values::Clouds;

use crate::rewrite::rewrite;
use crate::select::config_file;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach init
  kreach init --from aws --profile prod --via ssh://ops@bastion.example.com
  kreach init --add staging")]
pub(crate) struct Args {
    /// The contexts to take from your kubeconfig, or with --from the names of clusters [default: all of them]
    #[arg(value_name = "CONTEXT")]
    contexts: Vec<String>,
    /// Take the clusters that your login to this cloud can see, in place of your kubeconfig's
    #[arg(long, value_name = "CLOUD")]
    from: Option<Cloud>,
    /// With `--from aws`, the profile to log in with
    #[arg(long, requires = "from")]
    profile: Option<String>,
    /// With `--from aws`, a region to look in; may be repeated [default: all that the account has turned on]
    #[arg(long, requires = "from")]
    region: Vec<String>,
    /// Add to a kreach.yaml that exists. If the file has the cluster already, your personal settings go to kreach.local.yaml
    #[arg(long)]
    add: bool,
    /// The route to all of them, as a hop such as `ssh://ops@bastion`; repeat it for a chain [default: ask for each]
    #[arg(long, value_name = "HOP")]
    via: Vec<String>,
    /// Do not ask for routes; without --via, leave them to be filled in
    #[arg(long, short)]
    yes: bool,
    #[arg(from_global)]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Cloud {
    Aws,
    Azure,
    Google,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let path = self.path()?;
        let personal_path = config::personal_file(&path)
            .or_else(|| config::personal_path(&path))
            .ok_or_else(|| Error::usage(format!("{} has no extension", path.display())).with_hint("end it in .yaml"))?;
        let mut files = Files { shared: read_if_present(&path)?, personal: read_if_present(&personal_path)? };
        let (mut new, mut drafts) = (Vec::new(), Vec::new());
        let mut gaps = 0;
        for found in self.find().await? {
            match found {
                Ok(draft) if files.entry_for(&draft)?.is_some() => drafts.push(draft),
                Ok(draft) => new.push(draft),
                Err(failure) => {
                    output::warning(format!("left out {}", failure.one_line()));
                    gaps += usize::from(self.from.is_some());
                }
            }
        }
        let known = drafts.len();
        drafts.extend(self.with_routes(new).await?);
        if drafts.is_empty() {
            return Err(Error::failed("nothing was written: no cluster was found, or every one was skipped"));
        }
        files.add(&mut drafts)?;

        let (known, new) = drafts.split_at(known);
        if save(&path, files.shared)? {
            output::note(format!("wrote {} with {}", path.display(), names(new)));
        }
        if !known.is_empty() {
            output::note(format!("{} has these already: {}", path.display(), names(known)));
        }
        if save(&personal_path, files.personal)? {
            output::note(format!(
                "wrote your personal settings to {}; add that to .gitignore",
                personal_path.display()
            ));
        }
        if gaps > 0 {
            return Err(Error::failed("some of the account could not be read, so clusters may be missing")
                .with_hint("fix the cause, and run this again with --add"));
        }
        let mut check = vec!["kreach", "check", &new.first().unwrap_or(&drafts[0]).name];
        let path = path.to_string_lossy();
        check.extend(self.config.iter().flat_map(|_| ["--config", &path]));
        output::note(format!("now test the route with `{}`", shlex::try_join(check).map_err(Error::failed)?));
        Ok(ExitCode::SUCCESS)
    }

    fn path(&self) -> Result<PathBuf> {
        if self.add {
            return config_file(self.config.as_deref())
                .map_err(|error| error.with_hint("leave out --add to write one"));
        }
        let path = self.config.clone().unwrap_or_else(|| FILE_NAME.into());
        if path.symlink_metadata().is_ok() {
            return Err(Error::usage(format!("{} exists already", path.display()))
                .with_hint("add to it with --add, or write another with --config FILE"));
        }
        if let (None, Ok(Some(above))) = (&self.config, config::locate(&std::env::current_dir()?)) {
            output::warning(format!("in this folder, the new file will take the place of {}", above.display()));
        }
        Ok(path)
    }

    async fn find(&self) -> Result<Found> {
        let Some(cloud) = self.from else { return Ok(init::from_kubeconfig(&self.contexts)?) };
        if cloud != Cloud::Aws && (self.profile.is_some() || !self.region.is_empty()) {
            return Err(Error::usage("--profile and --region are for `--from aws`").with_hint("leave them out"));
        }
        let terminal = Terminal::new();
        let _progress = terminal.progress("listing clusters");
        let clouds = Clouds::new(Arc::new(EnvironmentProxy::from_env()), terminal.clone());
        let mut found = match cloud {
            Cloud::Aws => init::from_aws(&clouds, self.profile.as_deref(), &self.region).await?,
            Cloud::Azure => init::from_azure(&clouds).await?,
            Cloud::Google => init::from_google(&clouds).await?,
        };
        let is_found = |name: &&String| found.iter().flatten().any(|draft| draft.name == **name);
        if let Some(unknown) = self.contexts.iter().find(|name| !is_found(name)) {
            found.iter().filter_map(|it| it.as_ref().err()).for_each(|failure| output::warning(failure.one_line()));
            return Err(
                Error::usage(format!("found no cluster `{unknown}`")).with_hint("check its name and your login")
            );
        }
        let is_wanted = |draft: &Draft| self.contexts.is_empty() || self.contexts.contains(&draft.name);
        found.retain(|draft| draft.as_ref().map_or(true, is_wanted));
        init::tell_apart(found.iter_mut().flatten());
        Ok(found)
    }

    async fn with_routes(&self, mut drafts: Vec<Draft>) -> Result<Vec<Draft>> {
        if self.via.is_empty() && !self.yes && !drafts.is_empty() {
            return ask_for_routes(drafts).await;
        }
        drafts.iter_mut().try_for_each(|draft| draft.set_route(&self.via))?;
        Ok(drafts)
    }
}

fn names(drafts: &[Draft]) -> String {
    drafts.iter().map(|draft| draft.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn read_if_present(path: &Path) -> Result<Option<Text>> {
    Ok(path.symlink_metadata().is_ok().then(|| Text::read(path)).transpose()?)
}

/// Returns whether that changed the file.
fn save(path: &Path, text: Option<Text>) -> Result<bool> {
    let old = read_if_present(path)?;
    let new = text.filter(|text| old.is_none_or(|old| old.as_str() != text.as_str()));
    Ok(new.map(|text| rewrite(path, text.as_str())).transpose()?.is_some())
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
