//! Recognises Terraform and its providers among running processes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{MAIN_SEPARATOR, Path};
use std::time::{Duration, Instant};

use kreach_os::process::{self, Pid, Process};

/// The providers that read `KUBE_CONFIG_PATH`, and so may be waiting on the route.
const CLUSTER_PROVIDERS: [&str; 3] = ["helm", "kubernetes", "kubectl"];
/// Shorter than the time from a provider's start to its first connection.
const SCAN_IS_FRESH_FOR: Duration = Duration::from_millis(10);
/// A new process has its parent's name until it starts its own program.
const MAY_STILL_EXEC_FOR: Duration = Duration::from_millis(500);
const IDS_MAY_BE_REUSED_AFTER: Duration = Duration::from_secs(60);

/// `None` for a process that is not one of Terraform's providers.
pub(super) fn uses_cluster(pid: Pid) -> Option<bool> {
    let program = process::program_name(pid);
    let provider = program.strip_prefix("terraform-provider-")?;
    Some(CLUSTER_PROVIDERS.iter().any(|name| provider.starts_with(name)))
}

/// The process itself if it is Terraform, or its parent if it is a provider, whatever that parent is called.
pub(super) fn terraform_of(process: &Process) -> Option<Pid> {
    match &*process::program_name(process.pid) {
        "terraform" | "tofu" => Some(process.pid),
        // A provider whose Terraform has died is adopted by init, which must not be taken for Terraform.
        program if program.starts_with("terraform-provider-") && !process::is_init(process.parent) => {
            Some(process.parent)
        }
        _ => None,
    }
}

/// The processes that were given a tunnel's kubeconfigs, wherever in the process tree they have ended up.
fn clients(tunnel_folder: &Path) -> io::Result<Vec<Process>> {
    let variable = format!("KUBE_CONFIG_PATH={}{MAIN_SEPARATOR}", tunnel_folder.display());
    let is_tunnels = |entry: &OsString| entry.to_string_lossy().contains(&variable);
    let mut all = process::running()?;
    all.retain(|process| process::environment(process.pid).iter().any(is_tunnels));
    Ok(all)
}

/// Every Terraform that was given this tunnel's kubeconfigs.
pub fn running(tunnel_folder: &Path) -> io::Result<Vec<Pid>> {
    let clients = clients(tunnel_folder)?;
    let terraforms = clients.iter().filter_map(terraform_of);
    Ok(terraforms.filter(|pid| clients.iter().any(|client| client.pid == *pid)).collect())
}

/// Of those, the one whose provider holds this socket; if that is not known, each that has a cluster provider running.
pub fn affected(tunnel_folder: &Path, socket_inode: Option<u32>) -> io::Result<Vec<Pid>> {
    let terraforms = running(tunnel_folder)?;
    let mut providers = clients(tunnel_folder)?;
    providers.retain(|provider| terraforms.contains(&provider.parent));
    let holds_socket =
        |provider: &&Process| socket_inode.is_some_and(|inode| process::holds_socket(provider.pid, inode));
    if let Some(holder) = providers.iter().find(holds_socket) {
        return Ok(vec![holder.parent]);
    }
    providers.retain(|provider| uses_cluster(provider.pid) == Some(true));
    Ok(providers.iter().map(|provider| provider.parent).collect())
}

/// A running helm, kubernetes or kubectl provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Provider {
    pub pid: Pid,
    pub terraform: Pid,
    pub is_helm: bool,
}

impl Provider {
    fn at(pid: Pid) -> Option<Self> {
        uses_cluster(pid).filter(|uses| *uses)?;
        let is_helm = process::program_name(pid).starts_with("terraform-provider-helm");
        let terraform = process::ancestors(pid).next().filter(|parent| !process::is_init(*parent))?;
        Some(Self { pid, terraform, is_helm })
    }

    /// The one that runs this process as its credential plugin, perhaps through a script.
    pub fn above_this_process() -> Option<Self> {
        process::ancestors(process::current()).take(3).find_map(Self::at)
    }
}

/// Finds providers cheaply enough to be asked many times a second, by looking only at new processes.
pub struct ProviderScan {
    first_seen: HashMap<Pid, Instant>,
    last_scan: Instant,
    providers: Vec<Provider>,
    terraforms: Vec<Pid>,
}

impl Default for ProviderScan {
    fn default() -> Self {
        Self { first_seen: HashMap::new(), last_scan: Instant::now(), providers: Vec::new(), terraforms: Vec::new() }
    }
}

impl ProviderScan {
    /// Whether the last scan saw a program named as Terraform is, which may be about to start a provider.
    pub fn saw_terraform(&self) -> bool {
        !self.terraforms.is_empty()
    }

    pub fn providers(&mut self) -> &[Provider] {
        let is_fresh = !self.first_seen.is_empty() && self.last_scan.elapsed() < SCAN_IS_FRESH_FOR;
        if !is_fresh && let Ok(ids) = process::ids() {
            self.scan(ids.into_iter().collect());
        }
        &self.providers
    }

    fn scan(&mut self, ids: HashSet<Pid>) {
        if self.last_scan.elapsed() > IDS_MAY_BE_REUSED_AFTER {
            *self = Self::default();
        }
        self.first_seen.retain(|pid, _| ids.contains(pid));
        self.providers.retain(|provider| ids.contains(&provider.pid));
        self.terraforms.retain(|pid| ids.contains(pid));
        for pid in ids {
            let first_seen = *self.first_seen.entry(pid).or_insert_with(Instant::now);
            let is_known = self.terraforms.contains(&pid) || self.providers.iter().any(|known| known.pid == pid);
            if is_known || self.last_scan > first_seen + MAY_STILL_EXEC_FOR {
                continue;
            }
            match &*process::short_name(pid) {
                "terraform" | "tofu" => self.terraforms.push(pid),
                "terraform-provi" => self.providers.extend(Provider::at(pid)),
                _ => {}
            }
        }
        self.last_scan = Instant::now();
    }
}
