//! Elastic Load Balancing: classic balancers, and the network and application ones of its second API.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ec2::items;
use super::{Aws, AwsError, Operation, Service};

/// An API, by its service and version.
type Api = (Service, &'static str);

const CLASSIC: Api = (Service { id: "Elastic Load Balancing", name: "elasticloadbalancing" }, "2012-06-01");
const V2: Api = (Service { id: "Elastic Load Balancing v2", name: "elasticloadbalancing" }, "2015-12-01");

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LoadBalancer {
    pub load_balancer_name: String,
    /// `internal` or `internet-facing`.
    pub scheme: Option<String>,
    #[serde(alias = "VPCId")]
    pub vpc_id: Option<String>,
    #[serde(default, deserialize_with = "items")]
    pub security_groups: Vec<String>,
    /// Only in the second API.
    load_balancer_arn: Option<String>,
    /// `ipv4`, or a kind of `dualstack`. Only in the second API.
    ip_address_type: Option<String>,
    /// `on` or `off`, for a network balancer.
    enforce_security_group_inbound_rules_on_private_link_traffic: Option<String>,
    /// Only in the classic API.
    #[serde(default, deserialize_with = "items")]
    listener_descriptions: Vec<ListenerDescription>,
}

impl LoadBalancer {
    /// Whether it is known to have no IPv6 address.
    pub fn is_ipv4_only(&self) -> bool {
        self.ip_address_type.as_deref() == Some("ipv4")
    }

    /// Whether traffic from PrivateLink endpoints gets past its groups.
    pub fn exempts_private_link(&self) -> bool {
        self.enforce_security_group_inbound_rules_on_private_link_traffic.as_deref() == Some("off")
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListenerDescription {
    listener: Listener,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listener {
    #[serde(alias = "LoadBalancerPort")]
    port: Option<u16>,
    protocol: Option<String>,
}

/// The balancers of both APIs that have this name, or all of them.
pub async fn describe_load_balancers(aws: &Aws, name: Option<&str>) -> Result<Vec<LoadBalancer>, AwsError> {
    let mut found = Vec::new();
    for (api, key) in [(V2, "Names.member.1"), (CLASSIC, "LoadBalancerNames.member.1")] {
        // Only a classic balancer can have such a name.
        if api.1 == V2.1 && name.is_some_and(|name| name.starts_with("internal-")) {
            continue;
        }
        match describe(aws, api, "DescribeLoadBalancers", name.map(|name| (key, name))).await {
            Err(error) if error.code() == Some("LoadBalancerNotFound") => {}
            outcome => found.extend(outcome?),
        }
    }
    Ok(found)
}

/// The TCP ports that it listens on.
pub async fn listener_ports(aws: &Aws, balancer: &LoadBalancer) -> Result<Vec<u16>, AwsError> {
    let listeners = match &balancer.load_balancer_arn {
        Some(arn) => describe(aws, V2, "DescribeListeners", Some(("LoadBalancerArn", arn))).await?,
        None => balancer.listener_descriptions.iter().map(|description| description.listener.clone()).collect(),
    };
    let over_tcp = |listener: &&Listener| !matches!(listener.protocol.as_deref(), Some("UDP" | "QUIC" | "GENEVE"));
    Ok(listeners.iter().filter(over_tcp).filter_map(|listener| listener.port).collect())
}

async fn describe<T: DeserializeOwned>(
    aws: &Aws,
    (service, version): Api,
    name: &'static str,
    selection: Option<(&str, &str)>,
) -> Result<Vec<T>, AwsError> {
    #[derive(Deserialize)]
    #[serde(bound = "T: DeserializeOwned")]
    struct Reply<T> {
        #[serde(rename = "DescribeLoadBalancersResult", alias = "DescribeListenersResult")]
        page: Page<T>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase", bound = "T: DeserializeOwned")]
    struct Page<T> {
        #[serde(alias = "LoadBalancers", alias = "LoadBalancerDescriptions", alias = "Listeners")]
        #[serde(default = "Vec::new", deserialize_with = "items")]
        list: Vec<T>,
        next_marker: Option<String>,
    }
    let operation = Operation::read(service, name, "*");
    let mut found = Vec::new();
    let mut marker = None;
    loop {
        let selection = selection.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let parameters: Vec<_> = selection.into_iter().chain(marker.map(|at| ("Marker".to_owned(), at))).collect();
        let Reply { page } = aws.query::<Reply<T>>(&operation, version, &parameters).await?;
        found.extend(page.list);
        marker = page.next_marker.filter(|marker| !marker.is_empty());
        if marker.is_none() {
            return Ok(found);
        }
    }
}
