//! One module per command, each with its arguments beside its code.

mod operator;

use crate::error::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Keep a cluster in line with its kreach objects, or print the manifests that install this
    Operator(operator::Args),
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        match self {
            Self::Operator(args) => args.run().await,
        }
    }
}
