//! Commands that write ask first, unless `--yes`.

use std::io::{self, IsTerminal, Write};

use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(crate) struct Confirm {
    /// Do not ask before writing.
    #[arg(long, short)]
    pub(crate) yes: bool,
}

impl Confirm {
    /// Fails unless the answer is yes. With no terminal there is nobody to ask, and that is a failure too.
    pub(crate) async fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Error::usage("nothing was changed: there is no terminal to ask on").with_hint("pass --yes"));
        }
        write!(io::stderr(), "{} [y/N] ", crate::output::printable(question))?;
        let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await.map_err(Error::failed)?;
        match answer.transpose()?.unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::failed("nothing was changed")),
        }
    }
}
