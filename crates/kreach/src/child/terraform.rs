//! Recognises Terraform and its providers among running processes.

use std::path::Path;

use nix::unistd::Pid;

use super::processes::{self, Process};

/// The providers that read `KUBE_CONFIG_PATH`, and so may be waiting on the route.
const CLUSTER_PROVIDERS: [&str; 3] = ["helm", "kubernetes", "kubectl"];

/// `None` for a process that is not one of Terraform's providers.
pub(super) fn uses_cluster(pid: Pid) -> Option<bool> {
    let program = processes::program_name(pid);
    let provider = program.strip_prefix("terraform-provider-")?;
    Some(CLUSTER_PROVIDERS.iter().any(|name| provider.starts_with(name)))
}

/// The process itself if it is Terraform, or its parent if it is a provider, whatever that parent is called.
pub(super) fn terraform_of(process: &Process) -> Option<Pid> {
    match &*processes::program_name(process.pid) {
        "terraform" | "tofu" => Some(process.pid),
        // An orphan's new parent is no Terraform.
        program if program.starts_with("terraform-provider-") && process.parent.as_raw() > 1 => Some(process.parent),
        _ => None,
    }
}

/// The processes that were given a tunnel's kubeconfigs, wherever in the process tree they have ended up.
fn clients(tunnel_folder: &Path) -> impl Iterator<Item = Process> {
    let variable = format!("KUBE_CONFIG_PATH={}/", tunnel_folder.display());
    processes::running().into_iter().filter(move |process| processes::environment(process.pid).contains(&variable))
}

/// Every Terraform that uses this tunnel.
pub(crate) fn running(tunnel_folder: &Path) -> Vec<Pid> {
    let clients: Vec<_> = clients(tunnel_folder).collect();
    clients.iter().filter_map(terraform_of).filter(|pid| clients.iter().any(|client| client.pid == *pid)).collect()
}

/// The one whose provider holds this socket; if that is not known, each that has a cluster provider running.
pub(crate) fn affected(tunnel_folder: &Path, socket_inode: Option<u32>) -> Vec<Pid> {
    let (all, mut providers) = (running(tunnel_folder), clients(tunnel_folder).collect::<Vec<_>>());
    providers.retain(|provider| all.contains(&provider.parent));
    match providers
        .iter()
        .find(|provider| socket_inode.is_some_and(|inode| processes::holds_socket(provider.pid, inode)))
    {
        Some(holder) => vec![holder.parent],
        None => providers
            .iter()
            .filter(|provider| uses_cluster(provider.pid) == Some(true))
            .map(|provider| provider.parent)
            .collect(),
    }
}
