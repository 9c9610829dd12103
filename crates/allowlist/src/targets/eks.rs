//! EKS's `publicAccessCidrs`: one list, replaced whole. Claims are cluster tags, written before the list changes and
//! tidied after it.

use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use jiff::Timestamp;
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::eks::{self, Cluster, ConfigChange, UpdateStart};
use kreach_net::Failure;

use super::{Outcome, Target};
use crate::claim::{Claim, Ledger, PREFIX};
use crate::clouds::{Cloud, Network, is_capa_owned};
use crate::line::{Action, Line};
use crate::observed::{Balancers, Entry, NodePath, Observed, Quota};
use crate::options::{Options, Progress};
use crate::spec::Tags;

const PORT: u16 = 443;
const MAX_RANGES: usize = 40;
const MAX_TAG_VALUE: usize = 256;
/// Tags such as `kreach.dev/v1/list/edge/0`, whose words are ranges.
const RANGES: &str = "list";
/// The same, for ranges that someone else listed.
const BORROWED: &str = "borrowed";
/// Tags such as `kreach.dev/v1/nodes/edge/0`, whose words are `RANGE=SOURCE`.
const NODES: &str = "nodes";
/// Tags such as `kreach.dev/v1/lease/ID/by/TAKER`, whose value is `END RANGE`.
const LEASES: &str = "kreach.dev/v1/lease/";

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
        let ignored =
            port.filter(|port| *port != PORT).map(|port| format!("EKS listens on {PORT}, not on port {port}"));
        Ok(Self { aws, name: name.to_owned(), network, warnings: Vec::from_iter(ignored) })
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
        let is_ledger = |key: &&String| [RANGES, BORROWED, NODES].iter().any(|section| list_in(key, section).is_some());
        let readable = tags_of(&ledger_of(&cluster.tags));
        let stored = cluster.tags.keys().filter(|key| is_ledger(key) || readable.contains_key(*key));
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
        (port == PORT).then(|| Box::new(self.clone()) as _)
    }

    async fn principal(&self) -> Option<String> {
        self.aws.principal().await
    }

    async fn observe(&self) -> Result<Observed, Failure> {
        let cluster = eks::describe_cluster(&self.aws, &self.name).await?;
        let entries = entries_of(&cluster);
        let hint = "merge or remove some ranges";
        let private = cluster.resources_vpc_config.endpoint_private_access;
        let mut observed = Observed {
            title: format!("EKS cluster {} ({})", self.name, self.aws.title()),
            port: PORT,
            quota: Some(Quota { limit: MAX_RANGES, used: [entries.len(), 0], per_family: false, hint }),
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
        [] => vec![Entry::listed("0.0.0.0/0")],
        listed => listed.iter().map(|text| Entry::listed(text)).collect(),
    }
}

/// The allowlist that a key of one section is about.
fn list_in<'a>(key: &'a str, section: &str) -> Option<&'a str> {
    Some(key.strip_prefix(PREFIX)?.strip_prefix(section)?.strip_prefix('/')?.split_once('/')?.0)
}

fn ledger_of(tags: &Tags) -> Ledger {
    let mut ledger = Ledger::default();
    for (key, value) in tags {
        let ranges = value.split(' ').filter_map(|word| word.parse::<IpNet>().ok());
        if let Some(list) = list_in(key, RANGES) {
            ledger.ranges.entry(list.to_owned()).or_default().extend(ranges);
        } else if let Some(list) = list_in(key, BORROWED) {
            ledger.borrowed.entry(list.to_owned()).or_default().extend(ranges);
        } else if let Some(list) = list_in(key, NODES) {
            let pairs = value.split(' ').filter_map(|word| word.split_once('='));
            let marked = pairs.filter_map(|(range, source)| Some((range.parse().ok()?, source.to_owned())));
            ledger.nodes.entry(list.to_owned()).or_default().extend(marked);
        } else if key.starts_with(LEASES)
            && let Some((end, range)) = value.split_once(' ')
            && let Some((range, claim)) = range.parse().ok().zip(Claim::from_tag("", key, end))
        {
            ledger.put(range, &claim);
        }
    }
    ledger
}

fn tags_of(ledger: &Ledger) -> Tags {
    let mut tags = Tags::new();
    for (list, ranges) in &ledger.ranges {
        tags.extend(packed(RANGES, list, ranges.iter().map(IpNet::to_string)));
    }
    for (list, ranges) in &ledger.borrowed {
        tags.extend(packed(BORROWED, list, ranges.iter().map(IpNet::to_string)));
    }
    for (list, marked) in &ledger.nodes {
        tags.extend(packed(NODES, list, marked.iter().map(|(range, source)| format!("{range}={source}"))));
    }
    for (range, claim) in ledger.leases.values() {
        let (key, end) = claim.tag("");
        tags.insert(key, format!("{end} {range}"));
    }
    tags
}

/// A cluster has only 50 tags, so each holds as many words as fit.
fn packed(section: &str, list: &str, words: impl Iterator<Item = String>) -> Tags {
    let mut values: Vec<String> = Vec::new();
    for word in words {
        match values.last_mut().filter(|value| value.len() + 1 + word.len() <= MAX_TAG_VALUE) {
            Some(value) => *value += &format!(" {word}"),
            None => values.push(word),
        }
    }
    values.into_iter().enumerate().map(|(n, value)| (format!("{PREFIX}{section}/{list}/{n}"), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_fits_in_a_few_tags() {
        let ranges = (0..MAX_RANGES).map(|n| format!("198.151.100.{}/32", 100 + n).parse().unwrap()).collect();
        let mut ledger = Ledger { ranges: [("edge".to_owned(), ranges)].into(), ..Ledger::default() };
        let tags = tags_of(&ledger);
        assert!(tags.len() == 4 && tags.values().all(|value| value.len() <= MAX_TAG_VALUE), "{tags:?}");
        assert_eq!(ledger_of(&tags), ledger);
        ledger.nodes.insert("edge".to_owned(), [("198.151.100.100/32".parse().unwrap(), "c01".to_owned())].into());
        ledger.borrowed.insert("edge".to_owned(), ["9.9.9.9/32".parse().unwrap()].into());
        assert_eq!(ledger_of(&tags_of(&ledger)), ledger);
    }
}
