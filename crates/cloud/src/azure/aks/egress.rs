//! The public addresses that an AKS cluster's nodes leave through.

use std::collections::BTreeSet;
use std::net::IpAddr;

use http::Method;
use ipnet::{Ipv4AddrRange, Ipv4Net};
use kreach_net::Failure;
use serde_json::Value;

use super::cluster::Cluster;
use crate::azure::request::CallContext;
use crate::azure::{Azure, ResourceId};
use crate::items;

const NETWORK_API_VERSION: &str = "2024-05-01";
/// Far wider than Azure lets a public prefix be.
const WIDEST_PREFIX: u8 = 24;

/// A public address or prefix of Azure's.
pub struct Egress {
    pub name: String,
    /// Those of IPv4, which alone the authorized ranges take.
    pub addresses: Vec<IpAddr>,
    pub is_pending: bool,
}

/// There are none unless they are known for every node. A route table hides them, and so do nodes that have public
/// addresses of their own.
pub async fn egress(azure: &Azure, cluster: &Cluster) -> Result<Vec<Egress>, Failure> {
    let properties = &cluster.document["properties"];
    let network = &properties["networkProfile"];
    let pools: Vec<_> = items(&properties["agentPoolProfiles"]).collect();
    let public_ids = match network["outboundType"].as_str().unwrap_or("loadBalancer") {
        "loadBalancer" if pools.iter().any(|pool| pool["enableNodePublicIP"] == true) => BTreeSet::new(),
        "loadBalancer" => ids(&network["loadBalancerProfile"]["effectiveOutboundIPs"]).collect(),
        "managedNATGateway" => ids(&network["natGatewayProfile"]["effectiveOutboundIPs"]).collect(),
        "userAssignedNATGateway" => of_subnets(azure, &pools).await?,
        _ => BTreeSet::new(),
    };
    let mut found = Vec::new();
    for id in public_ids {
        let resource = read(azure, &id).await?;
        let properties = &resource["properties"];
        let text = properties["ipAddress"].as_str().or(properties["ipPrefix"].as_str());
        let name = resource["name"].as_str().unwrap_or(&id).to_owned();
        found.push(Egress { name, addresses: text.map(addresses_in).unwrap_or_default(), is_pending: text.is_none() });
    }
    Ok(found)
}

async fn of_subnets(azure: &Azure, pools: &[&Value]) -> Result<BTreeSet<String>, Failure> {
    let subnets: BTreeSet<_> = pools.iter().filter_map(|pool| pool["vnetSubnetID"].as_str()).collect();
    let mut public_ids = BTreeSet::new();
    for subnet in subnets {
        let subnet = read(azure, subnet).await?;
        let Some(gateway) = subnet["properties"]["natGateway"]["id"].as_str() else { return Ok(BTreeSet::new()) };
        let gateway = &read(azure, gateway).await?["properties"];
        public_ids.extend(ids(&gateway["publicIpAddresses"]).chain(ids(&gateway["publicIpPrefixes"])));
    }
    Ok(public_ids)
}

fn ids(references: &Value) -> impl Iterator<Item = String> {
    items(references).filter_map(|reference| reference["id"].as_str()).map(str::to_owned)
}

fn addresses_in(text: &str) -> Vec<IpAddr> {
    let range = text.parse::<Ipv4Net>().ok().or_else(|| Ipv4Net::new(text.parse().ok()?, 32).ok());
    let ranges = range.into_iter().filter(|range| range.prefix_len() >= WIDEST_PREFIX);
    ranges.flat_map(|range| Ipv4AddrRange::new(range.network(), range.broadcast())).map(Into::into).collect()
}

async fn read(azure: &Azure, id: &str) -> Result<Value, Failure> {
    let id: ResourceId = id.parse()?;
    let purpose = CallContext { action: format!("read {}", id.name()), role: &format!("the Reader role on {id}") };
    azure.manage(&purpose, Method::GET, &id, &format!("?api-version={NETWORK_API_VERSION}")).await
}
