//! GKE's authorized networks: one list, replaced whole. An entry's claims are words in its display name, and change in
//! the same write.

use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_google::gke::{self, AuthorizedNetworks, CidrBlock, Cluster, ClusterName};
use kreach_google::{CallError, Google, compute};
use kreach_net::Failure;

use super::{EVERYONE, HTTPS_PORT, Outcome, Target, edit_list, ignored_port};
use crate::claim::Claim;
use crate::clouds::{Gateway, Network, Networks, Selector};
use crate::line::{Action, Line};
use crate::observed::{Balancers, Entry, NodePath, Observed, Peer, Permanence, Quota, SideDoor};
use crate::options::{Options, Progress};
use crate::spec::GkeTarget;

const MAX_RANGES: usize = 50;
const MAX_RANGES_IF_PRIVATE: usize = 100;

pub(super) struct Gke {
    google: Google,
    name: ClusterName,
    network: Network,
    warnings: Vec<String>,
}

struct Region {
    google: Google,
    name: String,
}

impl Gke {
    pub(super) async fn open(google: Google, target: &GkeTarget, port: Option<u16>) -> Result<Self, Failure> {
        let project = target.project.clone().map_or_else(|| google.default_project(), Ok)?;
        let name = ClusterName::new(&project, &target.location, &target.name)?;
        let region = Region { google: google.clone(), name: compute::region_of(&name.location).to_owned() };
        let network =
            Network { cloud: Rc::new(region), id: gke::describe(&google, &name).await?.network_config.network };
        Ok(Self { google, name, network, warnings: ignored_port("GKE", port) })
    }
}

#[async_trait(?Send)]
impl Networks for Region {
    fn title(&self) -> String {
        format!("Google Cloud {}", self.name)
    }

    /// GKE admits the nodes by itself, so their ranges do not matter.
    async fn networks(&self, _: &Selector) -> Result<Vec<(String, Vec<IpNet>)>, Failure> {
        Ok(Vec::new())
    }

    async fn gateways(&self, network: Option<&str>, _: &Selector) -> Result<Vec<Gateway>, Failure> {
        let gateway = |compute::Nat { name, addresses, is_automatic }| Gateway {
            id: name,
            pending: false,
            addresses,
            adds_addresses: is_automatic,
        };
        Ok(compute::nats(&self.google, network.unwrap_or_default(), &self.name)
            .await?
            .into_iter()
            .map(gateway)
            .collect())
    }
}

#[async_trait(?Send)]
impl Target for Gke {
    fn network(&self) -> Option<&Network> {
        Some(&self.network)
    }

    async fn observe(&self) -> Result<Observed, Failure> {
        let cluster = gke::describe(&self.google, &self.name).await?;
        let ClusterName { project, location, name } = &self.name;
        let entries = entries_of(cluster.authorized_networks());
        let is_public = cluster.has_public_endpoint();
        let has_address = is_public || cluster.private_endpoint().is_some();
        let limit = if is_public { MAX_RANGES } else { MAX_RANGES_IF_PRIVATE };
        Ok(Observed {
            title: format!("GKE cluster {name} (Google Cloud {project}/{location})"),
            port: HTTPS_PORT,
            quota: Some(Quota::of_list(limit, &entries)),
            entries: if has_address { entries } else { Vec::new() },
            side_doors: side_doors(&cluster),
            node_path: NodePath::Elsewhere,
            balancers: Balancers { are_public: is_public, ..Balancers::default() },
            filters_private_endpoint: !is_public || cluster.authorized_networks().private_endpoint_enforcement_enabled,
            empty_is_open: true,
            atomic: true,
            read_only: (!has_address).then(|| {
                Failure::rejected(format!("{name} has no IP endpoint, so its authorized networks filter nothing"))
                    .with_hint("it needs no allowlist")
            }),
            warnings: self.warnings.clone(),
            ..Observed::default()
        })
    }

    async fn write(&self, lines: &[&Line], options: &Options<'_>) -> Result<Outcome, Failure> {
        let cluster = gke::describe(&self.google, &self.name).await?;
        let before = cluster.authorized_networks();
        let mut entries = entries_of(before);
        edit_list(&mut entries, lines)?;
        let cidr_blocks = entries.into_iter().map(|entry| block_after(entry, before, lines)).collect();
        let after = AuthorizedNetworks { enabled: true, cidr_blocks, ..before.clone() };
        let operation = match gke::set_authorized_networks(&self.google, &self.name, &cluster.etag, &after).await {
            Err(error) if is_busy(&error) => return Ok(Outcome::Busy),
            operation => operation?,
        };
        (options.progress)(Progress::Waiting("GKE to update the cluster, which takes minutes"));
        gke::wait_for(&self.google, &self.name, &operation, options.patience).await?;
        Ok(Outcome::Written)
    }
}

fn is_busy(error: &CallError) -> bool {
    error.is_conflict() || (error.is_failed_precondition() && error.failure.message.contains("operation"))
}

fn side_doors(cluster: &Cluster) -> Vec<SideDoor> {
    let door = |source, why: &str| SideDoor { source, why: why.to_owned(), permanence: Permanence::Uncertain };
    let mut doors = Vec::new();
    if cluster.has_public_endpoint() && cluster.authorized_networks().gcp_public_cidrs_access_enabled {
        let why = "anyone with a machine in Google Cloud, until gcloud's --no-enable-google-cloud-access is applied";
        doors.push(door(Peer::Range(IpNet::default()), why));
    }
    if cluster.dns_endpoint().is_some() {
        doors.push(door(Peer::Service("dns-endpoint"), "the DNS endpoint takes callers from any address"));
    }
    if cluster.is_in_a_fleet() {
        doors
            .push(door(Peer::Service("connect-gateway"), "the fleet's Connect gateway takes callers from any address"));
    }
    doors
}

fn entries_of(networks: &AuthorizedNetworks) -> Vec<Entry> {
    let entry = |block: &CidrBlock| {
        let words = || block.display_name.split_whitespace();
        let description = words().filter(|word| claim_in(word).is_none()).collect::<Vec<_>>().join(" ");
        Entry {
            claims: words().filter_map(claim_in).collect(),
            description: Some(description).filter(|text| !text.is_empty()),
            ..Entry::listed(&block.cidr_block)
        }
    };
    if networks.enabled { networks.cidr_blocks.iter().map(entry).collect() } else { vec![Entry::listed(EVERYONE)] }
}

fn claim_in(word: &str) -> Option<Claim> {
    let (key, value) = word.split_once('=')?;
    Claim::from_tag("", key, value)
}

/// A display name that no line is about stays exactly as it is.
fn block_after(entry: Entry, before: &AuthorizedNetworks, lines: &[&Line]) -> CidrBlock {
    let listed = before.cidr_blocks.iter().find(|block| before.enabled && block.cidr_block == entry.handle);
    let mut display_name = listed.map(|block| block.display_name.clone()).unwrap_or_default();
    for line in lines.iter().filter(|line| line.source == entry.peer) {
        for (key, value) in line.claims.iter().map(|claim| claim.tag("")) {
            let others = display_name.split_whitespace().filter(|word| !word.starts_with(&format!("{key}=")));
            let put = matches!(line.action, Action::Add | Action::Mark).then(|| format!("{key}={value}"));
            display_name = others.chain(put.as_deref()).collect::<Vec<_>>().join(" ");
        }
    }
    CidrBlock { cidr_block: entry.handle, display_name }
}
