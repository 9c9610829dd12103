//! `kreach completions`. Its script asks kreach at each Tab, so that cluster names are those of the folder at hand.

use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::engine::{ArgValueCandidates, CompletionCandidate};
use clap_complete::env::{CompleteEnv, Shells};
use kreach_reach::config::Config;

use crate::select::config_file;

use kreach_console::error::{Error, Result};
use kreach_console::output;

/// The script sets it when it asks.
const VARIABLE: &str = "KREACH_COMPLETE";
/// The ids of the arguments that name clusters.
const CLUSTER_ARGUMENTS: [&str; 3] = ["cluster", "clusters", "pattern"];

#[derive(clap::Args)]
#[command(after_help = "Add the line for your shell to ~/.bashrc, ~/.zshrc (after compinit) or config.fish:
  eval \"$(kreach completions bash)\"
  eval \"$(kreach completions zsh)\"
  kreach completions fish | source")]
pub(crate) struct Args {
    /// The shell that will load the script
    shell: clap_complete::Shell,
}

impl Args {
    pub(crate) fn run(self) -> Result {
        let shells = Shells::builtins();
        let shell =
            shells.completer(&self.shell.to_string()).ok_or_else(|| Error::usage("that shell has no script"))?;
        let mut script = Vec::new();
        shell.write_registration(VARIABLE, "kreach", "kreach", "kreach", &mut script)?;
        output::data(String::from_utf8_lossy(&script).trim())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// If a script is asking, answers it and exits.
pub(crate) fn answer_if_asked(definition: fn() -> clap::Command) {
    CompleteEnv::with_factory(|| with_cluster_names(definition())).var(VARIABLE).complete();
}

fn with_cluster_names(command: clap::Command) -> clap::Command {
    let names_clusters = |argument: &clap::Arg| CLUSTER_ARGUMENTS.contains(&argument.get_id().as_str());
    command
        .mut_args(|it| if names_clusters(&it) { it.add(ArgValueCandidates::new(cluster_names)) } else { it })
        .mut_subcommands(with_cluster_names)
}

/// None if the file is missing or at fault: a message would land in the middle of the line that is being typed.
fn cluster_names() -> Vec<CompletionCandidate> {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let after_option = words.iter().skip_while(|word| *word != "--config").skip(1).find(|word| *word != "=");
    let joined = || words.iter().find_map(|word| word.strip_prefix("--config="));
    let given = after_option.map(String::as_str).or_else(joined).map(str::to_owned);
    let given = given.or_else(|| kreach_cloud::variable("KREACH_CONFIG"));
    let given: Option<PathBuf> = given.map(|file| kreach_os::paths::resolve(".".as_ref(), &file));
    let config = config_file(given.as_deref()).ok().and_then(|file| Config::load(&file).ok());
    // The scripts put a name on the line as it is, so one that a shell would act on is not offered.
    let is_plain = |name: &&String| name.chars().all(|c| c.is_alphanumeric() || "-_.@/:".contains(c));
    let names = config.iter().flat_map(Config::entries).map(|entry| &entry.name);
    names.filter(is_plain).map(CompletionCandidate::new).collect()
}
