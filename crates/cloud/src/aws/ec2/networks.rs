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
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block {
    cidr_block: IpNet,
}

impl Vpc {
    /// Its IPv4 ranges, secondary ones included.
    pub fn ranges(&self) -> Vec<IpNet> {
        let secondary = self.cidr_block_association_set.iter().map(|block| block.cidr_block);
        std::iter::once(self.cidr_block).chain(secondary.filter(|range| *range != self.cidr_block)).collect()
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
