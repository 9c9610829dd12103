//! `kreach token`, and the hidden plugin that asks a running kreach for the same.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use kreach_net::FailureKind;
use kreach_os::signal::{Caught, Signal};
use kreach_reach::tunnel::control::{self, CredentialRequest};
use secrecy::ExposeSecret;

use crate::select::Selection;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_console::terminal::Terminal;
use kreach_supervisor::child::terraform::Provider;
use kreach_supervisor::exec_info::ExecInfo;
use kreach_supervisor::terraform::stop_provider_on_failure;

/// When kreach has been killed, its guard needs this long to stop Terraform, which must not see a failure first.
const GUARD_TIME: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let cluster = self.selection.cluster(self.cluster.as_deref(), Terminal::new())?;
        let credential = cluster.credential().await;
        // The kubeconfig's plugin may have used the route.
        cluster.close().await;
        let credential = credential?.ok_or_else(|| {
            Error::usage(format!("the user of `{}` has no credential", cluster.name()))
                .with_hint("check its kubeconfig")
        })?;
        output::data(credential.to_exec_json(ExecInfo::from_env().api_version).expose_secret())?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub(crate) struct PluginArgs {
    cluster: String,
    #[arg(long)]
    socket: PathBuf,
    #[arg(long)]
    terraform: bool,
}

impl PluginArgs {
    pub(crate) async fn run(self) -> Result {
        // Dying of the interrupt that is meant for Terraform would show its providers a failure.
        let _ignored = self.terraform.then(|| Caught::these([Signal::INTERRUPT])).transpose()?;
        let provider = Provider::above_this_process();
        let info = ExecInfo::from_env();
        let request = CredentialRequest {
            cluster: self.cluster,
            server: info.server.clone(),
            api_version: info.api_version.into(),
            terraform: self.terraform || provider.is_some(),
        };
        let answer = stop_provider_on_failure(provider, &info, control::ask(&self.socket, request)).await;
        if self.terraform
            && provider.is_none()
            && answer.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unreachable)
        {
            tokio::time::sleep(GUARD_TIME).await;
        }
        output::data(answer?.expose_secret())?;
        Ok(ExitCode::SUCCESS)
    }
}
