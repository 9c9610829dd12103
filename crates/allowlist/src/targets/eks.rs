//! EKS's `publicAccessCidrs`: one list, replaced whole. Claims are cluster tags, written before the list changes and
//! tidied after it.

use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use jiff::Timestamp;
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::eks::{self, Cluster, ConfigChange, UpdateStart};
use kreach_net::Failure;

use super::ledger_tags::{ledger_keys, ledger_of, tags_of};
use super::{EVERYONE, HTTPS_PORT, Outcome, Target, ignored_port};
use crate::claim::{Claim, Ledger};
use crate::clouds::{Cloud, Network, Networks, is_capa_owned};
use crate::line::{Action, Line};
use crate::observed::{Balancers, Entry, NodePath, Observed, Quota};
use crate::options::{Options, Progress};

const MAX_RANGES: usize = 40;

#[derive(Clone)]
pub(super) struct Eks {
    aws: Aws,
    name: String,
    network: Option<Network>,
    warnings: Vec<String>,
}

impl Eks {
    pub(super) async fn open(aws: Aws, name: &str, port: Option<u16>) -> Result<Self, Failure> {
        let vpc = eks::describe_cluster(&aws, name).await?.resources_vpc_config.vpc_id;
        let network = vpc.map(|id| Network { cloud: Rc::new(aws.clone()), id });
        Ok(Self { aws, name: name.to_owned(), network, warnings: ignored_port("EKS", port) })
    }

    fn read_only(&self, cluster: &Cluster) -> Option<Failure> {
        let name = &self.name;
        if !cluster.resources_vpc_config.endpoint_public_access {
            return Some(
                Failure::rejected(format!("the public endpoint of {name} is off, so its list admits nobody"))
                    .with_hint("kreach never turns it on; turn it on with a narrow list first, or leave it off"),
            );
        }
        is_capa_owned(&cluster.tags).then(|| {
            Failure::rejected(format!("{name} belongs to Cluster API, whose provider undoes changes to this list"))
                .with_hint("set spec.endpointAccess.publicCIDRs in its AWSManagedControlPlane")
        })
    }

    /// Sets the new tags in one call before it drops spare ones, so no claim is ever missing.
    async fn store(&self, cluster: &Cluster, ledger: &Ledger) -> Result<(), Failure> {
        let mut tags = tags_of(ledger);
        let stored = ledger_keys(&cluster.tags);
        let spare: Vec<_> = stored.filter(|key| !tags.contains_key(*key)).map(String::as_str).collect();
        tags.retain(|key, value| cluster.tags.get(key) != Some(value));
        if !tags.is_empty() {
            eks::tag_resource(&self.aws, &cluster.arn, &tags).await?;
        }
        if !spare.is_empty() {
            eks::untag_resource(&self.aws, &cluster.arn, &spare).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Target for Eks {
    fn network(&self) -> Option<&Network> {
        self.network.as_ref()
    }

    fn takes_leases(&self) -> bool {
        true
    }

    fn on_port(&self, port: u16) -> Option<Box<dyn Target>> {
        (port == HTTPS_PORT).then(|| Box::new(self.clone()) as _)
    }

    async fn principal(&self) -> Option<String> {
        self.aws.principal().await
    }

    async fn observe(&self) -> Result<Observed, Failure> {
        let cluster = eks::describe_cluster(&self.aws, &self.name).await?;
        let entries = entries_of(&cluster);
        let private = cluster.resources_vpc_config.endpoint_private_access;
        let mut observed = Observed {
            title: format!("EKS cluster {} ({})", self.name, self.aws.title()),
            port: HTTPS_PORT,
            quota: Some(Quota::of_list(MAX_RANGES, &entries)),
            entries,
            node_path: if private { NodePath::Elsewhere } else { NodePath::ThroughNat },
            has_hybrid_nodes: cluster.has_hybrid_nodes(),
            balancers: Balancers { are_public: true, ..Balancers::default() },
            takes_ipv6: cluster.has_ipv6_endpoint(),
            refuses_private_ranges: true,
            empty_is_open: true,
            atomic: true,
            read_only: self.read_only(&cluster),
            warnings: self.warnings.clone(),
            ..Observed::default()
        };
        observed.attach(ledger_of(&cluster.tags).claims());
        Ok(observed)
    }

    async fn write(&self, lines: &[&Line], options: &Options<'_>) -> Result<Outcome, Failure> {
        let cluster = eks::describe_cluster(&self.aws, &self.name).await?;
        let mut ledger = ledger_of(&cluster.tags);
        if cluster.status == "UPDATING" && lines.iter().any(|line| revives_a_lease(line, &ledger)) {
            return Ok(Outcome::Busy);
        }
        // Keep the claims on removed ranges until the update has finished. The next plan cleans them up.
        lines.iter().filter(|line| line.action != Action::Remove).for_each(|line| ledger.record(line));
        self.store(&cluster, &ledger).await?;
        if !lines.iter().any(|line| matches!(line.action, Action::Add | Action::Remove)) {
            return Ok(Outcome::Written);
        }
        let mut entries = entries_of(&cluster);
        super::edit_list(&mut entries, lines)?;
        let change = ConfigChange::PublicAccessCidrs(entries.into_iter().map(|entry| entry.handle).collect());
        match eks::update_cluster_config(&self.aws, &self.name, &change).await? {
            UpdateStart::Busy => return Ok(Outcome::Busy),
            UpdateStart::Needless => {}
            UpdateStart::Started(update) => {
                (options.progress)(Progress::Waiting("EKS to update the endpoint, which takes minutes"));
                eks::wait_for_update(&self.aws, &self.name, update, options.patience).await?;
            }
        }
        Ok(Outcome::Written)
    }
}

/// The update that is under way may be the one that removes the entry.
fn revives_a_lease(line: &Line, ledger: &Ledger) -> bool {
    let now = Timestamp::now();
    let has_ended = |(range, claim): &(IpNet, Claim)| line.source.range() == Some(*range) && claim.has_expired(now);
    let is_live = line.claims.iter().any(|claim| !claim.has_expired(now));
    line.action == Action::Mark && is_live && ledger.leases.values().any(has_ended)
}

fn entries_of(cluster: &Cluster) -> Vec<Entry> {
    let config = &cluster.resources_vpc_config;
    match &config.public_access_cidrs[..] {
        // The old list is still shown, but means nothing.
        _ if !config.endpoint_public_access => Vec::new(),
        [] => vec![Entry::listed(EVERYONE)],
        listed => listed.iter().map(|text| Entry::listed(text)).collect(),
    }
}
