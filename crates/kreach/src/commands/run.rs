//! `kreach run`.

use std::ffi::OsString;

use crate::session::{Kind, Session};
use kreach_console::error::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach run prod -- terraform apply
  kreach run prod,staging -- kubectl --context staging get nodes
  kreach run --via ssh://ops@bastion.example.com -- kubectl get namespaces
  kreach run --eks prod --via ssm://i-0123456789abcdef0 -- helm list")]
pub(crate) struct Args {
    #[command(flatten)]
    session: Session,
    /// The program to run and its arguments, after `--`
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let (program, arguments) = self.command.split_first().ok_or_else(|| Error::usage("no command was given"))?;
        let mut command = kreach_os::child::command(program);
        command.args(arguments);
        self.session.run(command, Kind::Command).await
    }
}
