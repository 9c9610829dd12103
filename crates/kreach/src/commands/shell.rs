//! `kreach shell`.

use crate::session::{Kind, Session};
use kreach_console::error::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: Session,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let shell = kreach_os::user::shell();
        self.session.run(tokio::process::Command::new(shell), Kind::Shell).await
    }
}
