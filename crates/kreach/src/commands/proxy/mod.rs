//! `kreach proxy`: a tunnel for programs that kreach does not start.

mod background;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use kreach_input::Text;
use kreach_net::{Failure, Target};
use kreach_reach::Tunnel;
use kreach_reach::on_demand::Registration;
use kreach_reach::tunnel::{FORWARD_PREFIX, SOCKS_VARIABLE, is_generated};

use crate::select::{Selection, WaitOptions};
use kreach_console::error::{Error, Result};
use kreach_console::output::{self, Warnings};
use kreach_console::signals::Signals;
use kreach_console::terminal::Terminal;
use kreach_supervisor::terraform::{Protector, Started};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kreach proxy prod --write-kubeconfig prod.kubeconfig
  kreach proxy prod --background
  kreach proxy prod --forward 8443 --forward 5432:db.internal:5432")]
pub(crate) struct Args {
    /// A cluster from kreach.yaml; optional when the file has only one
    cluster: Option<String>,
    /// The loopback port for HTTP CONNECT and SOCKS5 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Write a kubeconfig that uses this proxy; it is removed when the proxy ends, unless Terraform has used the proxy
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,
    /// Also forward this local port to the API server, for clients that cannot use a proxy; PORT:HOST:PORT leads to
    /// one of the cluster's `destinations` instead. May be repeated
    #[arg(long, value_name = "PORT")]
    forward: Vec<Forward>,
    /// Return once the route is up, and keep the proxy running until `kreach stop`
    #[arg(long)]
    background: bool,
    /// This is the process that --background has started.
    #[arg(long, hide = true, requires = "background")]
    detach: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    wait: WaitOptions,
}

#[derive(Clone)]
struct Forward {
    port: u16,
    target: Option<Target>,
}

impl FromStr for Forward {
    type Err = Failure;

    fn from_str(text: &str) -> std::result::Result<Self, Failure> {
        let (port, target) = text.split_once(':').map_or((text, None), |(port, target)| (port, Some(target)));
        let port = port.parse().map_err(|_| Failure::invalid("expected PORT or PORT:HOST:PORT"))?;
        Ok(Self { port, target: target.map(str::parse).transpose()? })
    }
}

impl Args {
    pub(crate) async fn run(self) -> Result {
        let is_for_eval = self.background && !self.detach;
        let outcome = self.run_or_start().await;
        if is_for_eval && !outcome.as_ref().is_ok_and(|status| *status == ExitCode::SUCCESS) {
            // `eval "$(…)"` has the status of what it is given, and would go on with the old KUBECONFIG.
            output::data("false")?;
        }
        outcome
    }

    async fn run_or_start(self) -> Result {
        let terminal = Terminal::new();
        let clusters = self.selection.clusters(self.cluster.as_deref(), &self.wait, &(terminal.clone() as _))?;
        if let Some(path) =
            self.write_kubeconfig.as_deref().filter(|path| path.symlink_metadata().is_ok() && !is_ours(path))
        {
            return Err(Error::usage(format!("{} exists, and kreach did not write it", path.display()))
                .with_hint("name a new file; kreach never overwrites your own"));
        }
        if self.background && !self.detach {
            return background::start().await;
        }
        let mut signals = Signals::catch()?;
        let program = std::env::current_exe()?;
        let mut tunnel = Tunnel::open(clusters, self.port.unwrap_or(0), &program)?;
        // It outlives the tunnel, so that `stop` returns only once the port is free.
        let mut registration = None;
        let served = async {
            if self.detach {
                registration = Some(background::register(&tunnel).await?);
            }
            let variables = tokio::select! {
                started = signals.interrupt(self.start(&mut tunnel, &terminal)) => started?,
                () = background::stopped(registration.as_ref()) => return Err(Error::failed("it was stopped")),
            };
            output::data(&variables)?;
            let end = if self.detach { "`kreach stop` ends it" } else { "press Ctrl-C to stop" };
            output::note(format!("listening on 127.0.0.1:{}; {end}", tunnel.port()));
            if let Some(registration) = &registration {
                terminal.hand_over();
                background::detach(registration, &tunnel, &variables)?;
            }
            self.serve(&mut tunnel, &program, &mut signals, registration.as_ref()).await
        };
        let outcome = served.await;
        tunnel.close().await;
        outcome
    }

    async fn serve(
        &self,
        tunnel: &mut Tunnel,
        program: &Path,
        signals: &mut Signals,
        registration: Option<&Registration>,
    ) -> Result {
        let clusters = tunnel.clusters().to_vec();
        let protector = Protector::new(tunnel, Started::Elsewhere);
        let _guarding = protector.guard_visitors(program, tunnel)?;
        let mut ended = std::pin::pin!(async {
            let asked = async {
                signals.next().await;
                protector.outlast(signals).await;
            };
            tokio::select! {
                () = asked => {}
                () = background::serve_until_stopped(registration, &clusters) => {
                    protector.stop_all(&Failure::unreachable("the proxy was stopped")).await;
                }
            }
        });
        let mut warnings = Warnings::default();
        loop {
            tokio::select! {
                event = tunnel.next_event() => protector.handle(event, &mut warnings),
                () = &mut ended => break,
            }
        }
        match self.write_kubeconfig.as_ref().filter(|path| is_ours(path)) {
            // The file is left in place: helm takes a missing kubeconfig for missing releases, but this one's plugin stops it.
            Some(path) if protector.has_served_terraform() => {
                output::note(format!("{} stays, so that Terraform fails safely without the proxy", path.display()));
            }
            Some(path) => drop(std::fs::remove_file(path)),
            None => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Gives the lines that set its variables.
    async fn start(&self, tunnel: &mut Tunnel, terminal: &Terminal) -> Result<String> {
        let mut forwards = Vec::new();
        for Forward { port, target } in &self.forward {
            let port = tunnel.forward(*port, target.clone())?;
            forwards.push((port, target.as_ref().map_or_else(|| "the API server".to_owned(), ToString::to_string)));
        }
        let named_forwards = tunnel.open_forwards().await?;
        tunnel.prove(terminal).await?;
        for target in self.forward.iter().filter_map(|forward| forward.target.as_ref()) {
            tunnel.check_target(target).await?;
        }
        if let Some(path) = &self.write_kubeconfig {
            tunnel.write_kubeconfig(path, false).await?;
        }
        // Not KUBE_CONFIG_PATH: it would outlive the proxy, and helm takes a missing kubeconfig for missing releases.
        let is_printed = |name: &str| ["KUBECONFIG", "KREACH_PROXY", SOCKS_VARIABLE].contains(&name);
        let own = tunnel.env().into_iter().filter(|(name, _)| is_printed(name));
        let own = own.map(|(name, value)| (name.to_owned(), value.to_string_lossy().into_owned()));
        let mut lines = Vec::new();
        // Those of an earlier proxy lead to another cluster's servers.
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let stale: Vec<_> = inherited.filter(|name| is_forward(name) && !named_forwards.contains_key(name)).collect();
        for (name, value) in own.chain(named_forwards).chain(stale.into_iter().map(|name| (name, String::new()))) {
            let line = kreach_os::user::assignment(&name, &value);
            lines.push(line.ok_or_else(|| Error::failed(format!("{name} cannot be written for a shell")))?);
        }
        for (port, target) in forwards {
            output::note(format!("127.0.0.1:{port} leads to {target}"));
        }
        Ok(lines.join("\n"))
    }
}

/// A name goes into a shell's line as it is.
fn is_forward(name: &str) -> bool {
    name.starts_with(FORWARD_PREFIX) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_ours(path: &Path) -> bool {
    path.is_file()
        && Text::read(path).is_ok_and(|text| text.as_str().is_empty() || is_generated(text.as_str().as_bytes()))
}
