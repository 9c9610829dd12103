//! `kreach provider`, and what this binary does when Terraform starts it as that provider.

mod install;

use std::process::ExitCode;
use std::sync::Arc;

use kreach_os::signal::Signal;
use kreach_provider::Protection;

use kreach_console::error::Result;
use kreach_console::output;
use kreach_console::signals::Signals;
use kreach_supervisor::child;
use kreach_supervisor::child::guard::Guard;
use kreach_supervisor::terraform::DeferredTunnels;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Copy this binary to where Terraform and OpenTofu look for the provider kreach/kreach
    Install(install::Args),
}

impl Command {
    pub(crate) async fn run(self) -> Result {
        let Self::Install(args) = self;
        args.run().await
    }
}

pub(crate) async fn serve() -> Result {
    // Terraform shows these lines under TF_LOG.
    output::start_service_logging();
    let protection = Protection {
        stop_client: child::stop_cluster_provider,
        guard: |terraform, program, tunnel| {
            let mut guard = Guard::start(program, tunnel)?;
            guard.watch(terraform);
            Ok(Box::new(guard))
        },
    };
    let mut signals = Signals::catch()?;
    // Ctrl-C reaches the whole foreground group, and Terraform needs the route while it winds down.
    let signalled = async { while signals.next().await.signal == Signal::INTERRUPT {} };
    let observer = Arc::new(DeferredTunnels::new(kreach_os::process::parent()));
    kreach_provider::serve_with(protection, observer, signalled).await?;
    Ok(ExitCode::SUCCESS)
}
