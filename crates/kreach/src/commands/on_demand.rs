//! The two hidden commands behind an on-demand context: the exec plugin, and the tunnel that it starts.
//!
//! The tunnel starts in the client's foreground, so that prompts and Ctrl-C work as they do for any command. It leaves
//! the terminal only once its route is proven.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kreach_net::Failure;
use kreach_reach::on_demand::{self, Service, Slot, startup_report};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use secrecy::ExposeSecret;

use super::token::ExecInfo;
use crate::child::terraform::Provider;
use crate::error::{Error, Result};
use crate::output::{self, Warnings};
use crate::signals::Signals;
use crate::terminal::Terminal;
use crate::terraform::{Protector, Started, stop_provider_on_failure};

/// These arguments are stored in kubeconfigs, so they must stay as they are.
#[derive(clap::Args)]
pub(crate) struct PluginArgs {
    folder: PathBuf,
    stamp: String,
}

impl PluginArgs {
    pub(crate) async fn run(self) -> Result {
        let ExecInfo { api_version, server } = ExecInfo::from_env();
        let mut tunnel = tokio::process::Command::new(std::env::current_exe()?);
        tunnel.arg("__tunnel").arg(&self.folder);
        withhold_inherited_files();
        let slot = Slot::at(self.folder);
        let provider = Provider::above_this_process();
        let credential = on_demand::credential_for(
            provider.is_some(),
            &slot,
            &self.stamp,
            server.as_deref(),
            tunnel,
            Terminal::new(),
        );
        let credential = stop_provider_on_failure(provider, credential).await?;
        output::data(credential.to_exec_json(api_version).expose_secret())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A pipe or a lock that the user's script left open must not stay open for as long as the tunnel lives.
#[expect(unsafe_code, reason = "std cannot name a descriptor that it does not own")]
fn withhold_inherited_files() {
    use nix::libc::{F_SETFD, FD_CLOEXEC, fcntl};
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for descriptor in open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|number| *number > 2) {
        // SAFETY: this only sets a flag, and fails harmlessly on a descriptor that is closed.
        unsafe { fcntl(descriptor, F_SETFD, FD_CLOEXEC) };
    }
}

#[derive(clap::Args)]
pub(crate) struct TunnelArgs {
    folder: PathBuf,
}

impl TunnelArgs {
    pub(crate) async fn run(self) -> Result {
        let (slot, terminal, program) = (Slot::at(self.folder), Terminal::new(), std::env::current_exe()?);
        let mut service = match Service::open(slot.clone(), terminal.clone(), &program).await {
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
            detach(&slot.log())?;
            let mut warnings = Warnings::default();
            let reason = service.serve_with(listener, |trouble| protector.handle(trouble, &mut warnings)).await;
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
    let (log, nothing) = (fs_err::File::create(log)?, fs_err::File::open("/dev/null")?);
    setsid()?;
    dup2_stdin(&nothing)?;
    dup2_stderr(&log)?;
    output::data(startup_report(None))?;
    Ok(dup2_stdout(&log)?)
}
