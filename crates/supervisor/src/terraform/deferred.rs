//! Fails a plan in which the helm provider read its releases with no tunnel.
//!
//! Terraform does not open a `kreach_tunnel` whose arguments are unknown, and does not tell the provider so. The helm
//! provider then has no server, and plans to create its releases again. But Terraform does wait for the kreach provider
//! to shut down before it finishes the plan, and by then it shows what has happened.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use kreach_os::process::Pid;
use kreach_os::signal::Signal;
use kreach_provider::{Observer, tell_terraforms_user};
use kreach_reach::Tunnel;
use kreach_terraform::invocation::Invocation;
use kreach_terraform::module::{Configuration, Module};
use kreach_terraform::state::{self, Release};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::clients::{Clients, lock};
use crate::child::terraform::Provider;

const POLL: Duration = Duration::from_millis(20);
/// For Terraform to act on an interrupt.
const INTERRUPT_TIME: Duration = Duration::from_secs(1);
const STOPPED: &str = "kreach stopped this plan: a kreach_tunnel was put off until apply, so the helm provider could not \
    read its releases and would drop them from the state. Make the tunnel's arguments known at plan, or first apply what \
    they depend on with -target. If the cluster itself is being replaced, remove its releases with `terraform state rm`";

pub struct DeferredTunnels {
    terraform: Pid,
    clients: Arc<Clients>,
    opened: AtomicUsize,
    helm_providers: Arc<Mutex<HashSet<Provider>>>,
    watching: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl DeferredTunnels {
    pub fn new(terraform: Pid) -> Self {
        Self {
            terraform,
            clients: Clients::new(),
            opened: AtomicUsize::new(0),
            helm_providers: Arc::default(),
            watching: Mutex::default(),
        }
    }

    async fn is_plan_harmful(&self, invocation: &Invocation, helm_connected: usize) -> bool {
        let opened = self.opened.load(Ordering::Relaxed);
        if !invocation.refreshes() || (invocation.is_targeted() && opened > 0) {
            return false;
        }
        let configuration = Configuration::read(invocation, &["kreach_tunnel"]);
        if configuration.modules.iter().map(tunnels_in).sum::<usize>() <= opened {
            return false;
        }
        match state::releases(invocation, &["state"]).await {
            Ok(releases) => {
                let tunnelled = releases.iter().filter(|release| needs_tunnel(release, &configuration));
                tunnelled.map(|release| &release.provider).collect::<BTreeSet<_>>().len() > helm_connected
            }
            Err(error) => {
                let line = format!(
                    "kreach: a kreach_tunnel was put off until apply, and the state cannot be read ({error}). \
                     Do not apply this plan if it creates a release that exists"
                );
                tell_terraforms_user(self.terraform, &line);
                false
            }
        }
    }
}

#[async_trait]
impl Observer for DeferredTunnels {
    fn configured(&self) {
        let terraform = self.terraform;
        let clients = self.clients.clone();
        let seen = self.helm_providers.clone();
        let watching = tokio::spawn(async move {
            loop {
                let running = clients.running().into_iter();
                lock(&seen).extend(running.filter(|provider| provider.is_helm && provider.terraform == terraform));
                sleep(POLL).await;
            }
        });
        *lock(&self.watching) = Some(AbortOnDropHandle::new(watching));
    }

    fn opening(&self, tunnel: &Tunnel) {
        self.opened.fetch_add(1, Ordering::Relaxed);
        tunnel.look_up_clients_with(self.clients.clone());
    }

    async fn shutting_down(&self) {
        let connected = self.clients.connected();
        // Terraform may ask twice, and must not be interrupted again.
        lock(&self.watching).take();
        let helm_providers = std::mem::take(&mut *lock(&self.helm_providers));
        let stranded = helm_providers.into_iter().find(|helm| !connected.contains(helm));
        let Some(Ok(invocation)) = stranded.map(|provider| Invocation::of_running(provider.terraform)) else { return };
        if !self.is_plan_harmful(&invocation, connected.iter().filter(|provider| provider.is_helm).count()).await {
            return;
        }
        tell_terraforms_user(self.terraform, STOPPED);
        if !Signal::CAN_INTERRUPT {
            // It is writing nothing yet, and a stale lock does less harm than a lost release.
            Signal::KILL.send(self.terraform);
            return;
        }
        // After one interrupt Terraform applies nothing. But it still saves a plan or a refresh that is complete, unless
        // a second cancels that. Neither of those is writing its state yet.
        let interrupts = if ["plan", "refresh"].contains(&&*invocation.subcommand) { 2 } else { 1 };
        for _ in 0..interrupts {
            Signal::INTERRUPT.send(self.terraform);
            sleep(INTERRUPT_TIME).await;
        }
    }
}

/// Counts only the tunnels that certainly exist.
fn tunnels_in(module: &Module) -> usize {
    let tunnels = module.blocks("ephemeral").filter(|block| block.label() == "kreach_tunnel");
    let instances = tunnels.map(|block| match (block.arguments.get("count"), block.arguments.get("for_each")) {
        (Some(count), _) => module.value(count).and_then(|count| count.as_u64()?.try_into().ok()),
        (_, Some(for_each)) => module.instances(for_each).map(|instances| instances.len()),
        (None, None) => Some(1),
    });
    instances.flatten().sum()
}

/// False only if the release's provider block is known to take nothing from a tunnel.
fn needs_tunnel(release: &Release, configuration: &Configuration) -> bool {
    let (Some(root), Some(address)) = (configuration.modules.first(), release.provider.strip_prefix("provider["))
    else {
        return true;
    };
    let alias = address.split_once("].").and_then(|(_, alias)| alias.split('[').next());
    let tunnel_is_in_a_module = configuration.modules[1..].iter().any(|module| tunnels_in(module) > 0);
    let providers = root.providers();
    let block = providers.iter().find(|block| block.provider == "helm" && block.alias.as_deref() == alias);
    block.into_iter().flat_map(|block| block.arguments.values()).any(|value| {
        root.refers_to(value, "ephemeral.kreach_tunnel.") || (tunnel_is_in_a_module && root.refers_to(value, "module."))
    })
}
