//! One module per command, each with its arguments beside its code.

use crate::error::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self) -> Result {
        match self {}
    }
}
