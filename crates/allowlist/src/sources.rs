//! Finds the addresses behind each source. Finding none is a failure, never an empty list.

use std::collections::BTreeMap;

use ipnet::IpNet;
use kreach_net::Failure;

use super::check::{CheckedSource, SourceKind};
use super::clouds::{Clouds, Gateway, Networks, Selector, exactly_one};
use super::goal::WantedRange;
use super::line::Kind;
use super::poll::PollError;
use super::targets::Target;

#[derive(Default)]
pub(super) struct DiscoveredRanges {
    pub wanted: BTreeMap<IpNet, WantedRange>,
    /// The ranges of the sources marked `nodes: true`.
    pub nodes: Vec<IpNet>,
    /// The IDs of the sources that were read.
    pub sources: Vec<String>,
    pub warnings: Vec<String>,
}

pub(super) async fn discover(
    sources: &[CheckedSource],
    target: &dyn Target,
    clouds: &Clouds,
) -> Result<DiscoveredRanges, PollError> {
    let mut found = DiscoveredRanges::default();
    for source in sources {
        found.add(source, target, clouds).await?;
    }
    Ok(found)
}

/// What can be found now, and why the rest cannot.
pub(super) async fn discover_some<'a>(
    sources: impl IntoIterator<Item = &'a CheckedSource>,
    target: &dyn Target,
    clouds: &Clouds,
) -> (DiscoveredRanges, Vec<String>) {
    let mut found = DiscoveredRanges::default();
    let mut gaps = Vec::new();
    for source in sources {
        match found.add(source, target, clouds).await {
            Ok(()) => {}
            Err(PollError::NotYet(what)) => gaps.push(format!("waiting for {what}")),
            Err(PollError::Failed(failure)) => gaps.push(failure.one_line()),
        }
    }
    (found, gaps)
}

impl DiscoveredRanges {
    async fn add(&mut self, source: &CheckedSource, target: &dyn Target, clouds: &Clouds) -> Result<(), PollError> {
        let any = Selector::default();
        let (gateways, place, whose) = match &source.origin {
            SourceKind::Range(range) => {
                self.want(*range, Kind::Declared, source.description.as_deref().unwrap_or("declared"), source);
                self.sources.push(source.origin.id());
                return Ok(());
            }
            SourceKind::OwnNat => {
                let nowhere = || Failure::missing("the target is in no network, so `ownNAT` finds nothing");
                let own = target.network().ok_or_else(nowhere)?;
                let place = format!("{} ({})", own.id, own.cloud.title());
                let gateways = settled_gateways(&*own.cloud, Some(&own.id), &any).await?;
                if gateways.is_empty()
                    && let Some(what) = target.unfinished().await
                {
                    return Err(PollError::NotYet(what));
                }
                (all_present(gateways, &any, &place)?, place, "own NAT gateway")
            }
            SourceKind::Nat { login, network, gateways: selector } => {
                let cloud = clouds.open(login).await?;
                let id = network_id(&*cloud, network).await?;
                let place = id.as_ref().map_or_else(|| cloud.title(), |id| format!("{id} ({})", cloud.title()));
                let gateways = settled_gateways(&*cloud, id.as_deref(), selector).await?;
                (all_present(gateways, selector, &place)?, place, "NAT gateway")
            }
        };
        let label = source.description.as_ref().map(|description| format!("{description}: ")).unwrap_or_default();
        for Gateway { id, addresses, adds_addresses, .. } in gateways {
            for address in addresses {
                self.want(address.into(), Kind::Nat, &format!("{label}{whose} {id} of {place}"), source);
            }
            if adds_addresses {
                self.warnings.push(format!(
                    "the NAT gateway {id} adds addresses by itself, so one apply will not last; \
                     keep this allowlist under the operator, or give the gateway fixed addresses"
                ));
            }
        }
        self.sources.push(source.origin.id());
        Ok(())
    }

    fn want(&mut self, range: IpNet, kind: Kind, reason: &str, source: &CheckedSource) {
        let want = self.wanted.entry(range).or_insert_with(|| WantedRange::new(kind, reason));
        if want.reasons.iter().all(|given| given != reason) {
            want.reasons.push(reason.to_owned());
        }
        if source.nodes {
            self.nodes.push(range);
        }
        // The guards look up the network's own gateways themselves, so those entries need no `nodes` mark.
        if source.nodes && !matches!(source.origin, SourceKind::OwnNat) {
            want.nodes.get_or_insert_with(|| source.origin.id());
        }
    }
}

async fn network_id(cloud: &dyn Networks, network: &Selector) -> Result<Option<String>, Failure> {
    if network.is_empty() {
        return Ok(None);
    }
    let ids = cloud.networks(network).await?.into_iter().map(|(id, _)| id).collect();
    exactly_one(ids, String::clone, &format!("network {network} in {}", cloud.title())).map(Some)
}

/// Requires at least one gateway, and each that the selector names.
fn all_present(gateways: Vec<Gateway>, selector: &Selector, place: &str) -> Result<Vec<Gateway>, Failure> {
    let lacking = selector.ids.iter().find(|id| gateways.iter().all(|gateway| gateway.id != **id));
    if gateways.is_empty() || lacking.is_some() {
        let which = lacking.map(|id| format!(" {id}")).unwrap_or_default();
        return Err(Failure::missing(format!("found no NAT gateway{which} with a public address in {place}"))
            .with_hint("check the account and region, or list the network's way out as a `cidr`"));
    }
    Ok(gateways)
}

/// The gateways that have a public address, once none is still waiting for one.
pub(super) async fn settled_gateways(
    cloud: &dyn Networks,
    network: Option<&str>,
    selector: &Selector,
) -> Result<Vec<Gateway>, PollError> {
    let mut gateways = cloud.gateways(network, selector).await?;
    if let Some(Gateway { id, .. }) = gateways.iter().find(|gateway| gateway.pending) {
        return Err(PollError::NotYet(format!("the NAT gateway {id}, which is still being created")));
    }
    gateways.retain(|gateway| !gateway.addresses.is_empty());
    gateways.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(gateways)
}
