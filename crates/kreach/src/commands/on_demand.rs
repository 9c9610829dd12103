//! The two hidden commands behind an on-demand context: the exec plugin, and the tunnel that it starts.
//!
//! The tunnel starts in the client's foreground, so that prompts and Ctrl-C work as they do for any command. It leaves
//! the terminal only once its route is proven.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kreach_net::Failure;
use kreach_reach::on_demand::{self, Service, StateFolder, startup_report};
use secrecy::ExposeSecret;

use kreach_console::error::{Error, Result};
use kreach_console::output::{self, Warnings};
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;
use kreach_supervisor::child::terraform::Provider;
use kreach_supervisor::exec_info::ExecInfo;
use kreach_supervisor::terraform::{Protector, Started, stop_provider_on_failure};

/// These arguments are stored in kubeconfigs, so they must stay as they are.
#[derive(clap::Args)]
pub(crate) struct PluginArgs {
    folder: PathBuf,
    stamp: String,
}

impl PluginArgs {
    pub(crate) async fn run(self) -> Result {
        let info = ExecInfo::from_env();
        let mut tunnel = tokio::process::Command::new(std::env::current_exe()?);
        tunnel.arg("__tunnel").arg(&self.folder);
        // A pipe or a lock that the user's script left open must not stay open for as long as the tunnel lives.
        kreach_os::child::withhold_inherited_files();
        let state = StateFolder::at(self.folder);
        let provider = Provider::above_this_process();
        let credential = on_demand::credential_for(
            provider.is_some(),
            &state,
            &self.stamp,
            info.server.as_deref(),
            tunnel,
            Terminal::new(),
        );
        let credential = stop_provider_on_failure(provider, &info, credential).await?;
        output::data(credential.to_exec_json(info.api_version).expose_secret())?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub(crate) struct TunnelArgs {
    folder: PathBuf,
}

impl TunnelArgs {
    pub(crate) async fn run(self) -> Result {
        let state = StateFolder::at(self.folder);
        let terminal = Terminal::new();
        let program = std::env::current_exe()?;
        let mut service = match Service::open(state.clone(), terminal.clone(), &program).await {
            Ok(service) => service,
            Err(failure) => return report(&failure),
        };
        let protector = Protector::new(service.tunnel(), Started::Elsewhere);
        let guarding = protector.guard_visitors(&program, service.tunnel());
        let work = async {
            guarding.as_ref().map_err(Error::failed)?;
            let listener = match service.start().await {
                Ok(listener) => listener,
                Err(failure) => return report(&failure),
            };
            terminal.hand_over();
            detach(&state.log())?;
            let mut warnings = Warnings::default();
            let reason = service.serve_with(listener, |event| protector.handle(event, &mut warnings)).await;
            output::note(format!("the tunnel ended at {:.0}: {reason}", jiff::Timestamp::now()));
            Ok(ExitCode::SUCCESS)
        };
        let outcome = Signals::catch()?.interrupt(work).await;
        // A provider keeps its credential for a while, and so would not start another tunnel before it connects.
        if !service.is_idle() {
            protector.stop_all(&Failure::unreachable("the on-demand tunnel is ending")).await;
        }
        drop(guarding);
        service.close().await;
        outcome
    }
}

/// The plugin shows the failure.
fn report(failure: &Failure) -> Result {
    output::data(startup_report(Some(failure)))?;
    Ok(ExitCode::FAILURE)
}

/// Lets go of the terminal and of the client's pipes, on which whoever reads its output would otherwise wait.
fn detach(log: &Path) -> io::Result<()> {
    kreach_os::terminal::detach(log, || output::data(startup_report(None)))
}
