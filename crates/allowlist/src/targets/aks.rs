//! AKS's `authorizedIPRanges`: one list, written back with the whole cluster. Claims are the cluster's tags, and change
//! in the same write.

use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_cloud::azure::aks::{self, Cluster, Egress};
use kreach_cloud::azure::{Azure, ResourceId};
use kreach_net::Failure;

use super::ledger_tags::{ledger_keys, ledger_of, tags_of};
use super::{EVERYONE, HTTPS_PORT, Outcome, Target, edit_list, ignored_port};
use crate::clouds::{Gateway, Network, Networks, Selector};
use crate::line::{Action, Line};
use crate::observed::{Balancers, Entry, Observed, Peer, Permanence, Quota, SideDoor};
use crate::options::{Options, Progress};
use crate::spec::{AksTarget, Tags};

const MAX_RANGES: usize = 200;
const MAX_RANGES_WITH_VNET_INTEGRATION: usize = 2000;

pub(super) struct Aks {
    resource: Rc<Resource>,
    network: Network,
    warnings: Vec<String>,
}

struct Resource {
    azure: Azure,
    id: ResourceId,
}

impl Aks {
    pub(super) async fn open(azure: Azure, target: &AksTarget, port: Option<u16>) -> Result<Self, Failure> {
        let subscription = match &target.subscription {
            Some(subscription) => subscription.clone(),
            None => azure.default_subscription().await?,
        };
        let id = ResourceId::new(&subscription, &target.resource_group, aks::KIND, &target.name)?;
        let resource = Rc::new(Resource { azure, id });
        let network = Network { cloud: resource.clone(), id: target.name.clone() };
        Ok(Self { resource, network, warnings: ignored_port("AKS", port) })
    }
}

impl Resource {
    async fn describe(&self) -> Result<Cluster, Failure> {
        aks::describe(&self.azure, &self.id).await
    }
}

#[async_trait(?Send)]
impl Networks for Resource {
    fn title(&self) -> String {
        format!("Azure {}/{}", self.id.subscription(), self.id.group())
    }

    /// The list sees no node under its own address.
    async fn networks(&self, _: &Selector) -> Result<Vec<(String, Vec<IpNet>)>, Failure> {
        Ok(Vec::new())
    }

    async fn gateways(&self, _: Option<&str>, _: &Selector) -> Result<Vec<Gateway>, Failure> {
        let gateway = |Egress { name, addresses, is_pending }| Gateway {
            id: name,
            pending: is_pending,
            addresses,
            adds_addresses: false,
        };
        Ok(aks::egress(&self.azure, &self.describe().await?).await?.into_iter().map(gateway).collect())
    }
}

#[async_trait(?Send)]
impl Target for Aks {
    fn network(&self) -> Option<&Network> {
        Some(&self.network)
    }

    async fn observe(&self) -> Result<Observed, Failure> {
        let cluster = self.resource.describe().await?;
        let entries = entries_of(&cluster);
        let is_updating = cluster.provisioning_state() == "Updating";
        let limit = if cluster.has_vnet_integration() { MAX_RANGES_WITH_VNET_INTEGRATION } else { MAX_RANGES };
        let mut observed = Observed {
            title: format!("AKS cluster {} ({})", cluster.id.name(), self.resource.title()),
            port: HTTPS_PORT,
            quota: Some(Quota::of_list(limit, &entries)),
            not_in_force: entries.iter().filter(|_| is_updating).filter_map(|entry| entry.peer.range()).collect(),
            entries,
            side_doors: Vec::from_iter(cluster.takes_run_command().then(run_command)),
            balancers: Balancers { are_public: true, ..Balancers::default() },
            refuses_private_ranges: !cluster.has_vnet_integration(),
            empty_is_open: true,
            atomic: true,
            read_only: read_only(&cluster),
            warnings: self.warnings.clone(),
            ..Observed::default()
        };
        observed.attach(ledger_of(&own_tags(&cluster)).claims());
        Ok(observed)
    }

    async fn write(&self, lines: &[&Line], options: &Options<'_>) -> Result<Outcome, Failure> {
        let mut cluster = self.resource.describe().await?;
        if cluster.provisioning_state() != "Succeeded" || read_only(&cluster).is_some() {
            return Ok(Outcome::Busy);
        }
        if lines.iter().any(|line| matches!(line.action, Action::Add | Action::Remove)) {
            let mut entries = entries_of(&cluster);
            edit_list(&mut entries, lines)?;
            cluster.set_authorized_ranges(&entries.into_iter().map(|entry| entry.handle).collect::<Vec<_>>());
        }
        cluster.set_tags(&tags_after(&cluster, lines));
        let Some(update) = aks::update(&self.resource.azure, &cluster).await? else { return Ok(Outcome::Busy) };
        (options.progress)(Progress::Waiting("AKS to update the cluster, which takes minutes"));
        update.wait(&self.resource.azure, options.patience).await?;
        Ok(Outcome::Written)
    }
}

fn has_public_endpoint(cluster: &Cluster) -> bool {
    !cluster.is_private() && cluster.public_network_access() != "Disabled"
}

fn read_only(cluster: &Cluster) -> Option<Failure> {
    let name = cluster.id.name();
    if !has_public_endpoint(cluster) {
        let failure = Failure::rejected(format!("{name} has no public endpoint, so it takes no authorized ranges"));
        return Some(failure.with_hint("it needs no allowlist"));
    }
    // Writing it back would try the failed operation again, and that may be an upgrade.
    cluster.has_failed().then(|| {
        Failure::rejected(format!("the last change to {name} failed, so the ranges that it shows may not be in force"))
            .with_hint("fix the cause, and run `az aks update` with no other option")
    })
}

fn run_command() -> SideDoor {
    let why = "`az aks command invoke` works from any address, until disableRunCommand is set".to_owned();
    SideDoor { source: Peer::Service("run-command"), why, permanence: Permanence::Uncertain }
}

fn entries_of(cluster: &Cluster) -> Vec<Entry> {
    match &cluster.authorized_ranges()[..] {
        _ if !has_public_endpoint(cluster) => Vec::new(),
        [] => vec![Entry::listed(EVERYONE)],
        listed => listed.iter().map(|text| Entry::listed(text)).collect(),
    }
}

/// Azure allows no slash in a tag's name, so kreach's have colons in their place.
fn azure_key(key: &str) -> String {
    key.replace('/', ":")
}

fn own_tags(cluster: &Cluster) -> Tags {
    cluster.tags().into_iter().map(|(key, value)| (key.replace(':', "/"), value)).collect()
}

fn tags_after(cluster: &Cluster, lines: &[&Line]) -> Tags {
    let own = own_tags(cluster);
    let mut ledger = ledger_of(&own);
    lines.iter().for_each(|line| ledger.record(line));
    let mut tags = cluster.tags();
    for key in ledger_keys(&own) {
        tags.remove(&azure_key(key));
    }
    tags.extend(tags_of(&ledger).into_iter().map(|(key, value)| (azure_key(&key), value)));
    tags
}
