//! VPCs and their NAT gateways.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::{Filter, describe, items};
use crate::aws::{Aws, AwsError};

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vpc {
    pub vpc_id: String,
    cidr_block: IpNet,
    #[serde(default, deserialize_with = "items")]
    cidr_block_association_set: Vec<Block>,
    #[serde(default, deserialize_with = "items")]
    ipv6_cidr_block_association_set: Vec<Block>,
}

#[derive(Debug, Clone, Deserialize)]
struct Block {
    /// An IPv6 block has no range until AWS has chosen one.
    #[serde(rename = "cidrBlock", alias = "ipv6CidrBlock", default)]
    range: String,
    #[serde(rename = "cidrBlockState", alias = "ipv6CidrBlockState")]
    association: Option<Association>,
}

#[derive(Debug, Clone, Deserialize)]
struct Association {
    state: String,
}

impl Block {
    /// A block stays in the list after it has left the VPC.
    fn current_range(&self) -> Option<IpNet> {
        let state = self.association.as_ref().map(|association| &*association.state);
        self.range.parse().ok().filter(|_| !matches!(state, Some("disassociated" | "failing" | "failed")))
    }
}

impl Vpc {
    /// Its ranges, secondary and IPv6 ones included.
    pub fn ranges(&self) -> Vec<IpNet> {
        let blocks = self.cidr_block_association_set.iter().chain(&self.ipv6_cidr_block_association_set);
        let others = blocks.filter_map(Block::current_range).filter(|range| *range != self.cidr_block);
        std::iter::once(self.cidr_block).chain(others).collect()
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NatGateway {
    pub nat_gateway_id: String,
    pub state: String,
    /// `private` for a gateway that never has a public address.
    pub connectivity_type: Option<String>,
    #[serde(rename = "natGatewayAddressSet", default, deserialize_with = "items")]
    pub addresses: Vec<NatAddress>,
}

/// A gateway, with whether AWS gives it more addresses unasked, as it can a regional one.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "GatewayReply")]
#[non_exhaustive]
pub struct NatGatewayScaling {
    pub gateway: NatGateway,
    pub adds_addresses: bool,
}

/// The XML reader cannot flatten one struct into another.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GatewayReply {
    nat_gateway_id: String,
    state: String,
    connectivity_type: Option<String>,
    #[serde(default, deserialize_with = "items")]
    nat_gateway_address_set: Vec<NatAddress>,
    auto_scaling_ips: Option<String>,
    auto_provision_zones: Option<String>,
}

impl From<GatewayReply> for NatGatewayScaling {
    fn from(reply: GatewayReply) -> Self {
        let gateway = NatGateway {
            nat_gateway_id: reply.nat_gateway_id,
            state: reply.state,
            connectivity_type: reply.connectivity_type,
            addresses: reply.nat_gateway_address_set,
        };
        let settings = [reply.auto_scaling_ips, reply.auto_provision_zones];
        Self { gateway, adds_addresses: settings.iter().flatten().any(|setting| setting == "enabled") }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NatAddress {
    pub public_ip: Option<IpAddr>,
    pub status: Option<String>,
}

pub async fn describe_vpcs(aws: &Aws, filters: &[Filter]) -> Result<Vec<Vpc>, AwsError> {
    describe(aws, "DescribeVpcs", filters).await
}

pub async fn describe_nat_gateways(aws: &Aws, filters: &[Filter]) -> Result<Vec<NatGateway>, AwsError> {
    describe(aws, "DescribeNatGateways", filters).await
}

pub async fn describe_nat_gateway_scaling(aws: &Aws, filters: &[Filter]) -> Result<Vec<NatGatewayScaling>, AwsError> {
    describe(aws, "DescribeNatGateways", filters).await
}
