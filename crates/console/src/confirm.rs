//! Commands that write ask first, unless `--yes`.

use kreach_input::Ui;

use crate::error::{Error, Result};
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Confirm {
    /// Do not ask before writing
    #[arg(long, short)]
    pub yes: bool,
}

impl Confirm {
    /// Fails unless the answer is yes. With no terminal there is nobody to ask, and that is a failure too.
    pub async fn ask(&self, question: &str) -> Result<()> {
        let terminal = Terminal::new();
        if self.yes {
            Ok(())
        } else if !terminal.can_ask() {
            Err(Error::usage("nothing was changed: there is no terminal to ask on").with_hint("pass --yes"))
        } else if terminal.confirm(question).await {
            Ok(())
        } else {
            Err(Error::failed("nothing was changed"))
        }
    }
}
