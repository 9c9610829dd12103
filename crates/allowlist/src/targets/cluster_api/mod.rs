//! A Cluster API infrastructure object. Its provider deletes rules that it does not know, so kreach edits the list in
//! the object's spec, and reads the load balancer's group to see when the provider has followed. Claims are an
//! annotation, written in the same step as the list.

mod aws_cluster;
mod aws_identity;
mod objects;
mod osc_cluster;

use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_net::{Failure, FailureKind};
pub(crate) use objects::GROUP;
use objects::{Object, Objects};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::group::SecurityGroup;
use super::{Outcome, Target};
use crate::check::{CheckedAllowlist, GroupChoice};
use crate::claim::{Claim, Ledger};
use crate::clouds::{Cloud, Clouds, Network, Selector};
use crate::line::Line;
use crate::observed::{Entry, Observed, Peer, Permanence, SideDoor};
use crate::options::Options;
use crate::poll::PollError;
use crate::schema::OSC_CLUSTER;
use crate::spec::ClusterApiTarget;

const LEDGER: &str = "kreach.dev/allowlists.v1";
const BORROWED_LEDGER: &str = "kreach.dev/allowlist-borrowed.v1";
const NODES_LEDGER: &str = "kreach.dev/allowlist-nodes.v1";

/// What differs from one provider to the next. `object` is the whole infrastructure object.
#[async_trait(?Send)]
trait Provider {
    async fn cloud(&self, object: &Value, objects: &Objects, clouds: &Clouds) -> Result<Rc<dyn Cloud>, Failure>;

    /// `None` until the provider has made the load balancer.
    fn api_balancer(&self, object: &Value) -> Option<ApiBalancer>;

    async fn read(&self, object: &Value, port: u16, network: Option<&Network>) -> Result<SpecRanges, Failure>;

    /// A merge patch of `spec` that makes its list hold `entries`.
    fn patch(&self, object: &Value, port: u16, entries: &[Entry]) -> Value;
}

struct ApiBalancer {
    balancer: String,
    /// Empty if the object does not say which of the balancer's groups it is.
    group: Selector,
    port: Option<u16>,
    /// The user brought the group, so the provider neither fills nor empties it.
    unmanaged: bool,
}

/// What the spec says about the port.
#[derive(Default)]
struct SpecRanges {
    entries: Vec<Entry>,
    /// Whether the provider admits everyone because the list is empty.
    defaulted: bool,
    /// What the provider admits besides the list.
    extras: Vec<SideDoor>,
    /// Whether the provider deletes the rules that it does not know.
    authoritative: bool,
    refuses_supplied_ranges: bool,
    warnings: Vec<String>,
}

struct ProviderList {
    provider: Box<dyn Provider>,
    object: Object,
    group: SecurityGroup,
    list: String,
}

pub(super) async fn open(
    target: &ClusterApiTarget,
    list: &CheckedAllowlist,
    clouds: &Clouds,
) -> Result<Box<dyn Target>, PollError> {
    let provider: Box<dyn Provider> =
        if target.kind == OSC_CLUSTER { Box::new(osc_cluster::OscCluster) } else { Box::new(aws_cluster::AwsCluster) };
    let objects = Objects(clouds.kubernetes().await?);
    let object = objects.infrastructure(&target.kind, Some(&target.namespace), &target.name).await?;
    let current = object.get().await?;
    let awaited = |what: &str| PollError::NotYet(format!("the provider to make {what} of {object}"));
    let ApiBalancer { balancer, group, port, unmanaged } = match provider.api_balancer(&current) {
        Some(api_balancer) => api_balancer,
        None if is_being_made(&current) => return Err(awaited("the load balancer")),
        None => return Err(Failure::missing(format!("{object} has no load balancer")).into()),
    };
    if let Some(port) = port.filter(|port| !unmanaged && list.port.is_some_and(|given| given != *port)) {
        let failure = Failure::invalid(format!("the list of {object} governs port {port} only"));
        return Err(failure.with_hint("leave `port` out").into());
    }
    let api_balancer = format!("the load balancer {balancer}");
    let choice = GroupChoice { group, balancer: Some(balancer), max_rules: target.max_rules.map(Into::into) };
    let cloud = provider.cloud(&current, &objects, clouds).await?;
    let mut group = match SecurityGroup::open(cloud, &choice, list.port.or(port), &list.name).await {
        Err(failure) if failure.kind == FailureKind::Missing && is_being_made(&current) => {
            return Err(awaited(&api_balancer));
        }
        outcome => outcome?,
    };
    group.constant.title = format!("{object}, {}", group.constant.title);
    group.disregard_owner();
    if unmanaged {
        return Ok(Box::new(group));
    }
    // The provider puts both of its load balancers in one group on purpose.
    group.constant.balancers.is_one_meant = false;
    Ok(Box::new(ProviderList { provider, object, group, list: list.name.clone() }))
}

/// Cluster API's contract says so in `status.ready` up to v1beta1, and in `status.initialization` from v1beta2.
fn is_being_made(object: &Value) -> bool {
    let status = &object["status"];
    let is_made = status["ready"] == true || status["initialization"]["provisioned"] == true;
    !is_made && object["metadata"]["deletionTimestamp"].is_null()
}

impl ProviderList {
    fn annotation<T: DeserializeOwned + Default>(&self, object: &Value, name: &str) -> Result<T, Failure> {
        let Some(text) = object["metadata"]["annotations"][name].as_str() else { return Ok(T::default()) };
        serde_json::from_str(text).map_err(|error| {
            Failure::rejected(format!("the annotation {name} of {} is damaged: {error}", self.object))
                .with_hint("mend it, or delete it and kreach forgets what it recorded there")
        })
    }

    /// The object, its list and its claims, with the group's own rules as `in_force`.
    ///
    /// An empty list that admits everyone is read as if this allowlist had listed everyone. The additions then keep
    /// that entry, and it goes like any other: once they are confirmed, and if the guards agree.
    async fn read(&self, in_force: &[Entry]) -> Result<(Value, SpecRanges, Ledger), Failure> {
        let object = self.object.get().await?;
        let mut listing = self.provider.read(&object, self.group.constant.port, self.network()).await?;
        let mut ledger = Ledger {
            leases: Default::default(),
            ranges: self.annotation(&object, LEDGER)?,
            borrowed: self.annotation(&object, BORROWED_LEDGER)?,
            nodes: self.annotation(&object, NODES_LEDGER)?,
        };
        let everyone = in_force.iter().filter_map(|entry| entry.peer.range()).filter(|range| range.prefix_len() == 0);
        for range in everyone.filter(|_| listing.defaulted).collect::<Vec<IpNet>>() {
            let description = Some("the provider's default for an empty list".to_owned());
            listing.entries.push(Entry { description, ..Entry::listed(&range.to_string()) });
            ledger.put(range, &Claim::list(&self.list));
        }
        Ok((object, listing, ledger))
    }
}

#[async_trait(?Send)]
impl Target for ProviderList {
    fn network(&self) -> Option<&Network> {
        self.group.network()
    }

    async fn unfinished(&self) -> Option<String> {
        let object = self.object.get().await.ok()?;
        is_being_made(&object).then(|| format!("the provider to make the NAT gateways of {}", self.object))
    }

    async fn observe(&self) -> Result<Observed, Failure> {
        let mut observed = self.group.observe().await?;
        let in_force = std::mem::take(&mut observed.entries);
        let (_, listing, ledger) = self.read(&in_force).await?;
        let has = |entries: &[Entry], peer: &Peer| entries.iter().any(|entry| entry.peer == *peer);
        let unapplied = listing.entries.iter().filter(|entry| !has(&in_force, &entry.peer));
        observed.not_in_force = unapplied.filter_map(|entry| entry.peer.range()).collect();
        for Entry { peer, .. } in in_force {
            let (permanence, why) = match peer {
                _ if listing.extras.iter().any(|door| door.source == peer) => continue,
                Peer::Range(_) if has(&listing.entries, &peer) && listing.authoritative => continue,
                Peer::Range(_) if listing.authoritative => {
                    (Permanence::Passing, "a rule that the provider will delete")
                }
                _ => (Permanence::Lasting, "a rule in the group that the provider never deletes"),
            };
            observed.side_doors.push(SideDoor { source: peer, why: why.to_owned(), permanence });
        }
        observed.side_doors.extend(listing.extras);
        observed.warnings.extend(listing.warnings);
        observed.entries = listing.entries;
        observed.is_defaulted = listing.defaulted;
        observed.leftovers.clear();
        observed.on_other_ports.clear();
        observed.attach(ledger.claims());
        Ok(Observed { empty_is_open: true, refuses_supplied_ranges: listing.refuses_supplied_ranges, ..observed })
    }

    async fn write(&self, lines: &[&Line], _: &Options<'_>) -> Result<Outcome, Failure> {
        let (object, mut listing, mut ledger) = self.read(&self.group.observe().await?.entries).await?;
        super::edit_list(&mut listing.entries, lines)?;
        lines.iter().for_each(|line| ledger.record(line));
        let nodes = (!ledger.nodes.is_empty()).then(|| json!(ledger.nodes).to_string());
        let borrowed = (!ledger.borrowed.is_empty()).then(|| json!(ledger.borrowed).to_string());
        let metadata = json!({
            "resourceVersion": object["metadata"]["resourceVersion"],
            "annotations": { LEDGER: json!(ledger.ranges).to_string(), BORROWED_LEDGER: borrowed, NODES_LEDGER: nodes },
        });
        let spec = self.provider.patch(&object, self.group.constant.port, &listing.entries);
        self.object.patch(json!({ "metadata": metadata, "spec": spec })).await
    }
}

/// The string at a JSON pointer, unless it is empty.
fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

/// The items of the list at a JSON pointer.
fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn entries_at(value: &Value, pointer: &str) -> Vec<Entry> {
    items(value, pointer).iter().filter_map(Value::as_str).map(Entry::listed).collect()
}

fn extra(source: Peer, why: &str, permanence: Permanence) -> SideDoor {
    SideDoor { source, why: why.to_owned(), permanence }
}
