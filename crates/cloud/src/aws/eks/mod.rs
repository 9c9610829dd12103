//! EKS: describing a cluster, and logging in to it.

mod access;
mod tags;
mod token;
mod update;

use std::collections::BTreeMap;

pub use access::{
    AccessEntries, AccessEntry, AccessPolicy, AccessScope, DatedAccessEntry, NewAccessEntry, PolicyAssociation,
    is_invalid_principal, is_unknown_policy, list_access_policies,
};
use http::Method;
use serde::Deserialize;
pub use tags::{tag_resource, untag_resource};
pub use token::{Token, token};
pub use update::{ConfigChange, Update, UpdateStart, update_cluster_config, wait_for_update};

use super::{Aws, AwsError, Operation, Service};
use crate::path_segment;

pub const EKS: Service = Service { id: "EKS", name: "eks" };

/// Endpoint and certificate are absent while the cluster is being created.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub arn: String,
    pub status: String,
    /// In seconds since 1970.
    created_at: Option<f64>,
    pub endpoint: Option<String>,
    pub certificate_authority: Option<CertificateAuthority>,
    pub resources_vpc_config: VpcConfig,
    pub access_config: Option<AccessConfig>,
    kubernetes_network_config: Option<NetworkConfig>,
    remote_network_config: Option<RemoteNetworkConfig>,
    id: Option<String>,
    outpost_config: Option<serde::de::IgnoredAny>,
    pub tags: BTreeMap<String, String>,
}

impl Cluster {
    /// A local cluster on Outposts takes tokens that are signed for its id, and not for its name.
    pub fn outpost_id(&self) -> Option<&str> {
        self.outpost_config.and(self.id.as_deref())
    }

    /// Whether nodes outside AWS may join it. They use the public endpoint whenever that is on.
    pub fn has_hybrid_nodes(&self) -> bool {
        let networks = self.remote_network_config.as_ref().and_then(|config| config.remote_node_networks.as_ref());
        networks.is_some_and(|networks| !networks.is_empty())
    }

    /// An IPv6 cluster from before October 2024 has a public endpoint for IPv4 only.
    pub fn has_ipv6_endpoint(&self) -> bool {
        const OCTOBER_2024: f64 = 1_727_740_800.0;
        let family = self.kubernetes_network_config.as_ref().and_then(|config| config.ip_family.as_deref());
        family == Some("ipv6") && self.created_at.is_none_or(|created| created >= OCTOBER_2024)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkConfig {
    ip_family: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RemoteNetworkConfig {
    remote_node_networks: Option<Vec<serde::de::IgnoredAny>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct CertificateAuthority {
    /// A PEM bundle in base64.
    pub data: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VpcConfig {
    pub vpc_id: Option<String>,
    pub endpoint_public_access: bool,
    pub endpoint_private_access: bool,
    pub public_access_cidrs: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessConfig {
    pub authentication_mode: Option<String>,
}

/// The cluster as an IAM policy names it, for any account.
pub fn cluster_resource(aws: &Aws, name: &str) -> String {
    format!("arn:{}:eks:{}:*:cluster/{name}", aws.partition().id, aws.region())
}

pub async fn describe_cluster(aws: &Aws, name: &str) -> Result<Cluster, AwsError> {
    #[derive(Deserialize)]
    struct Reply {
        cluster: Cluster,
    }
    let operation = Operation::read(EKS, "DescribeCluster", cluster_resource(aws, name));
    let reply: Reply =
        aws.rest_json(&operation, Method::GET, &format!("/clusters/{}", path_segment(name)), None).await?;
    Ok(reply.cluster)
}

/// The names of the region's clusters, from every page.
pub async fn list_clusters(aws: &Aws) -> Result<Vec<String>, AwsError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Page {
        clusters: Vec<String>,
        next_token: Option<String>,
    }
    let operation = Operation::read(EKS, "ListClusters", "*");
    let mut names = Vec::new();
    let mut path = "/clusters".to_owned();
    loop {
        let page: Page = aws.rest_json(&operation, Method::GET, &path, None).await?;
        names.extend(page.clusters);
        let Some(token) = page.next_token.filter(|token| !token.is_empty()) else { return Ok(names) };
        path = format!("/clusters?nextToken={}", path_segment(&token));
    }
}
