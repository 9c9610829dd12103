//! The top of the command line: the global options, and the definition that completions and manuals are made from.

use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{Command, Public};

const AFTER_HELP: &str = "A route is the chain of hops that leads to a cluster, such as SSH, SSM or Lambda. Try one:
  kreach run --via ssh://ops@bastion.example.com -- kubectl get namespaces

Or name your clusters and their routes once, in a kreach.yaml:
  kreach init
  kreach run prod -- kubectl get namespaces

Exit status: 0 for success, 1 for a failure, 2 for bad usage or configuration, 3 when a check found something. \
`run` and `shell` give their child's.";

const DEMO_BUILD: &str = "this kreach was built for the demo, and has only the commands for reaching a cluster; run \
`cargo build` in the checkout for all of them";

/// Use a Kubernetes API server with no public endpoint as if it had one.
#[derive(Parser)]
#[command(name = "kreach", version, after_help = AFTER_HELP)]
#[cfg_attr(not(feature = "full"), command(before_help = format!("Note: {DEMO_BUILD}.")))]
pub(crate) struct Top<Commands: Subcommand> {
    #[command(subcommand)]
    pub command: Commands,
    /// The kreach.yaml that names the clusters [default: the nearest one, from this folder upward, else the one in
    /// ~/.config/kreach]
    #[arg(long, global = true, env = "KREACH_CONFIG", value_name = "FILE", help_heading = "Global options")]
    config: Option<PathBuf>,
    /// Log what kreach does to stderr; twice for more. Secrets are never logged
    #[arg(long, short, global = true, action = clap::ArgAction::Count, help_heading = "Global options")]
    pub verbose: u8,
}

pub(crate) type Cli = Top<Command>;

impl Cli {
    /// Exits after a usage error, or after printing the help or version.
    pub(crate) fn parse_or_exit() -> Self {
        let mut definition = Self::command();
        // Scripts unset a variable by making it empty.
        if std::env::var_os("KREACH_CONFIG").is_some_and(|file| file.is_empty()) {
            definition = definition.mut_arg("config", |option| option.env(None));
        }
        definition.try_get_matches().and_then(|matches| Self::from_arg_matches(&matches)).unwrap_or_else(|mut error| {
            if matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::MissingRequiredArgument) {
                mend_tip(&mut error);
            } else if error.kind() == ErrorKind::InvalidSubcommand && !cfg!(feature = "full") {
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![DEMO_BUILD.into()]));
            }
            error.exit()
        })
    }
}

/// clap takes the `kubectl` of `kreach run kubectl get pods` for a cluster, and so complains only of `get`. And for an
/// option that it does not know, it suggests making that the command.
fn mend_tip(error: &mut clap::Error) {
    let matches = public().ignore_errors(true).try_get_matches();
    let tip = match matches.as_ref().ok().and_then(|matches| matches.subcommand_name()) {
        Some("run") if std::env::args_os().all(|word| word != "--") => {
            "put `--` before the command, as in `kreach run prod -- kubectl get namespaces`"
        }
        Some("ssh") if std::env::args_os().all(|word| word != "--") => {
            "put `--` before the command, as in `kreach ssh prod -- uptime`"
        }
        Some("run" | "each" | "ssh") if error.kind() == ErrorKind::UnknownArgument => {
            "kreach's own options come before `--`, and those of your command after the command's name"
        }
        _ => return,
    };
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
}

/// The command line as users see it.
pub(crate) fn public() -> clap::Command {
    Top::<Public>::command()
}
