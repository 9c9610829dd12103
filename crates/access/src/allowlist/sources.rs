//! Finds the addresses behind each source. Finding none is a failure, never an empty list.

use std::collections::BTreeMap;

use ipnet::IpNet;
use kreach_net::Failure;

use super::check::{CheckedSource, Origin};
use super::clouds::{Cloud, Clouds, Network, Selector, exactly_one};
use super::plan::{Kind, Want};

/// Why there is no answer.
pub(super) enum Unknown {
    /// Completes "waiting for …".
    NotYet(String),
    Failed(Failure),
}

impl From<Failure> for Unknown {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

#[derive(Default)]
pub(super) struct Found {
    pub wanted: BTreeMap<IpNet, Want>,
    /// The ranges of the sources marked `nodes: true`.
    pub nodes: Vec<IpNet>,
}

pub(super) async fn discover(
    sources: &[CheckedSource],
    own: Option<&Network>,
    clouds: &Clouds,
) -> Result<Found, Unknown> {
    let mut found = Found::default();
    for source in sources {
        let kind = if matches!(source.origin, Origin::Range(_)) { Kind::Declared } else { Kind::Nat };
        for (range, detail) in ranges_of(&source.origin, own, clouds).await? {
            let reason = match &source.description {
                Some(description) if kind == Kind::Declared => description.clone(),
                Some(description) => format!("{description}: {detail}"),
                None => detail,
            };
            let want = found.wanted.entry(range).or_insert(Want { kind, reasons: Vec::new() });
            if !want.reasons.contains(&reason) {
                want.reasons.push(reason);
            }
            found.nodes.extend(source.nodes.then_some(range));
        }
    }
    Ok(found)
}

async fn ranges_of(origin: &Origin, own: Option<&Network>, clouds: &Clouds) -> Result<Vec<(IpNet, String)>, Unknown> {
    let any = Selector::default();
    let (cloud, network, gateways, whose) = match origin {
        Origin::Range(range) => return Ok(vec![(*range, "declared".to_owned())]),
        Origin::OwnNat => {
            let own = own.ok_or_else(|| Failure::missing("the target is in no network, so `ownNAT` finds nothing"))?;
            (own.cloud.clone(), Some(own.id.clone()), &any, "own NAT gateway")
        }
        Origin::Nat { login, network, gateways } => {
            let cloud = clouds.open(login).await?;
            let id = if network.is_empty() {
                None
            } else {
                let ids = cloud.networks(network).await?.into_iter().map(|(id, _)| id).collect();
                Some(exactly_one(ids, String::clone, &format!("network {network} in {}", cloud.title()))?)
            };
            (cloud, id, gateways, "NAT gateway")
        }
    };
    let place = network.as_ref().map_or_else(|| cloud.title(), |id| format!("{id} ({})", cloud.title()));
    let addresses = nat_addresses(&*cloud, network.as_deref(), gateways).await?;
    let lacking = gateways.ids.iter().find(|id| !addresses.iter().any(|(_, gateway)| gateway == *id));
    if addresses.is_empty() || lacking.is_some() {
        let which = lacking.map(|id| format!(" {id}")).unwrap_or_default();
        return Err(Failure::missing(format!("found no NAT gateway{which} with a public address in {place}"))
            .with_hint("check the account and region, or list the network's way out as a `cidr`")
            .into());
    }
    Ok(addresses.into_iter().map(|(range, gateway)| (range, format!("{whose} {gateway} of {place}"))).collect())
}

/// Every public address of every gateway, each with its gateway's id.
pub(super) async fn nat_addresses(
    cloud: &dyn Cloud,
    network: Option<&str>,
    selector: &Selector,
) -> Result<Vec<(IpNet, String)>, Unknown> {
    let mut addresses = Vec::new();
    for gateway in cloud.gateways(network, selector).await? {
        if gateway.pending {
            return Err(Unknown::NotYet(format!("the NAT gateway {}, which is still being created", gateway.id)));
        }
        addresses.extend(gateway.addresses.iter().map(|address| (IpNet::from(*address), gateway.id.clone())));
    }
    addresses.sort();
    Ok(addresses)
}
