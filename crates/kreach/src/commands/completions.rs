//! `kreach completions`.

use std::process::ExitCode;

use crate::error::Result;
use crate::output;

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
    pub(crate) fn run(self, mut definition: clap::Command) -> Result {
        // Not straight to stdout, where clap_complete would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "kreach", &mut script);
        output::data(String::from_utf8_lossy(&script).trim_end())?;
        Ok(ExitCode::SUCCESS)
    }
}
