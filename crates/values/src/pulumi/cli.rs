//! The fallback: `pulumi stack output`, which only reads, and never creates a stack that is missing.

use kreach_cloud::cli::{self, CliError};
use kreach_net::Failure;
use serde_json::{Map, Value};

use super::super::output::{Output, unreadable};
use super::workspace::Address;

pub(super) struct Outputs {
    shown: Map<String, Value>,
    /// With `[secret]` in place of each secret: the CLI has no other way to tell which they are.
    masked: Map<String, Value>,
}

impl Outputs {
    /// `why` names what kreach cannot read by itself.
    pub(super) async fn read(address: &Address, why: &str) -> Result<Self, Failure> {
        let (shown, masked) = tokio::try_join!(run(address, why, true), run(address, why, false))?;
        Ok(Self { shown, masked })
    }

    pub(super) fn get(&self, name: &str) -> Option<Output> {
        let value = self.shown.get(name)?;
        Some(Output { value: value.clone(), marked_secret: self.masked.get(name) != Some(value) })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.shown.keys()
    }
}

async fn run(address: &Address, why: &str, show_secrets: bool) -> Result<Map<String, Value>, Failure> {
    let mut command = kreach_os::child::command("pulumi");
    command.args(["stack", "output", "--json", "--non-interactive", &format!("--stack={}", address.name)]);
    command.args(show_secrets.then_some("--show-secrets")).current_dir(&address.folder);
    command.envs(address.backend.iter().map(|url| ("PULUMI_BACKEND_URL", url)));
    command.env("PULUMI_SKIP_UPDATE_CHECK", "true");
    let printed = cli::output(&mut command).await.map_err(|error| match error {
        CliError::Failed(failure) => failure,
        CliError::NotInstalled => {
            Failure::invalid(format!("reading the stack {} needs the pulumi CLI, because of {why}", address.name))
                .with_hint("install it, and put it on PATH")
        }
    })?;
    serde_json::from_slice(&printed)
        .map_err(|error| unreadable("what `pulumi stack output` printed", "a map of outputs", &error))
}
