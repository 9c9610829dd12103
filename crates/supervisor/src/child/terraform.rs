//! Recognises Terraform and its providers among running processes.

use std::ffi::OsString;
use std::io;
use std::path::{MAIN_SEPARATOR, Path};

use kreach_os::process::{self, Pid, Process};

/// The providers that read `KUBE_CONFIG_PATH`, and so may be waiting on the route.
const CLUSTER_PROVIDERS: [&str; 3] = ["helm", "kubernetes", "kubectl"];

/// `None` for a process that is not one of Terraform's providers.
pub(super) fn uses_cluster(pid: Pid) -> Option<bool> {
    is_cluster_provider(&process::program_name(pid))
}

fn is_cluster_provider(program: &str) -> Option<bool> {
    let provider = program.strip_prefix("terraform-provider-")?;
    Some(CLUSTER_PROVIDERS.iter().any(|name| provider.starts_with(name)))
}

/// The process itself if it is Terraform, or its parent if it is a provider, whatever that parent is called.
pub(super) fn terraform_of(process: &Process) -> Option<Pid> {
    match &*process::program_name(process.pid) {
        "terraform" | "tofu" => Some(process.pid),
        program if program.starts_with("terraform-provider-") && may_be_terraform(process.parent, program) => {
            Some(process.parent)
        }
        _ => None,
    }
}

/// Two parents of a provider are not Terraform: init, which adopts it when Terraform has died, and the provider itself,
/// whose fork has the same name until it starts a credential plugin.
fn may_be_terraform(parent: Pid, provider: &str) -> bool {
    !process::is_init(parent) && process::program_name(parent) != provider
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
    pub(crate) fn at(pid: Pid) -> Option<Self> {
        // The name is read once, because it changes when a fork starts its own program.
        let program = process::program_name(pid);
        is_cluster_provider(&program).filter(|uses| *uses)?;
        let terraform = process::ancestors(pid).next().filter(|parent| may_be_terraform(*parent, &program))?;
        Some(Self { pid, terraform, is_helm: program.starts_with("terraform-provider-helm") })
    }

    /// The one that runs this process as its credential plugin, perhaps through a script.
    pub fn above_this_process() -> Option<Self> {
        process::ancestors(process::current()).take(3).find_map(Self::at)
    }
}
