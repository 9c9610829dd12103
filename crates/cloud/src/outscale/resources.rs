//! Nets, NAT services, load balancers, security groups and quotas. `filters` is the API's own `Filters` object.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::list_in;
use super::{Outscale, OutscaleError};

type Result<T> = std::result::Result<T, OutscaleError>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Tag {
    pub key: String,
    #[serde(default)]
    pub value: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Net {
    pub net_id: String,
    pub ip_range: IpNet,
    #[serde(default)]
    pub tags: Vec<Tag>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NatService {
    pub nat_service_id: String,
    pub state: String,
    #[serde(default)]
    public_ips: Vec<PublicIp>,
    #[serde(default)]
    pub tags: Vec<Tag>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PublicIp {
    public_ip: Option<IpAddr>,
}

impl NatService {
    /// Its addresses are not all known yet.
    pub fn is_pending(&self) -> bool {
        self.state == "pending" || self.public_ips.iter().any(|address| address.public_ip.is_none())
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.public_ips.iter().filter_map(|address| address.public_ip).collect()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct LoadBalancer {
    pub load_balancer_name: String,
    /// `internal` or `internet-facing`.
    pub load_balancer_type: String,
    pub net_id: Option<String>,
    pub security_groups: Vec<String>,
    listeners: Vec<Listener>,
    state: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listener {
    load_balancer_port: u16,
}

impl LoadBalancer {
    pub fn ports(&self) -> Vec<u16> {
        self.listeners.iter().map(|listener| listener.load_balancer_port).collect()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct SecurityGroup {
    pub security_group_id: String,
    pub net_id: Option<String>,
    pub inbound_rules: Vec<Rule>,
    pub tags: Vec<Tag>,
}

/// One rule may have many sources. It has no description and takes no tags.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Rule {
    pub ip_protocol: String,
    pub from_port_range: Option<i32>,
    pub to_port_range: Option<i32>,
    pub ip_ranges: Vec<String>,
    pub service_ids: Vec<String>,
    security_groups_members: Vec<SecurityGroup>,
}

impl Rule {
    pub fn member_groups(&self) -> impl Iterator<Item = &str> {
        self.security_groups_members.iter().map(|group| &*group.security_group_id)
    }
}

impl Outscale {
    pub async fn nets(&self, filters: Value) -> Result<Vec<Net>> {
        self.read_pages("ReadNets", "Nets", filters).await
    }

    pub async fn nat_services(&self, filters: Value) -> Result<Vec<NatService>> {
        self.read_pages("ReadNatServices", "NatServices", filters).await
    }

    pub async fn security_groups(&self, filters: Value) -> Result<Vec<SecurityGroup>> {
        self.read_pages("ReadSecurityGroups", "SecurityGroups", filters).await
    }

    /// The one Read call that has no pages, and refuses their parameters. Its list may hold deleted balancers, whose
    /// names can be used again.
    pub async fn load_balancers(&self) -> Result<Vec<LoadBalancer>> {
        let mut reply = self.call("ReadLoadBalancers", &json!({})).await?;
        let mut found: Vec<LoadBalancer> = list_in("ReadLoadBalancers", &mut reply, "LoadBalancers")?;
        found.retain(|balancer| !matches!(&*balancer.state, "deleting" | "deleted"));
        Ok(found)
    }

    /// The quota called `name` for one resource, or else for the account. `None` if it is unlimited.
    pub async fn quota(&self, name: &str, resource: &str) -> Result<Option<usize>> {
        let kinds: Vec<Value> = self.read_pages("ReadQuotas", "QuotaTypes", json!({ "QuotaNames": [name] })).await?;
        let limit_for = |scope: &str| {
            let quotas =
                kinds.iter().filter(|kind| kind["QuotaType"] == scope).filter_map(|kind| kind["Quotas"].as_array());
            quotas.flatten().find(|quota| quota["Name"] == name)?["MaxValue"].as_u64()
        };
        Ok(limit_for(resource).or_else(|| limit_for("global")).filter(|limit| *limit > 0).map(|limit| limit as usize))
    }

    pub async fn create_inbound_rule(&self, group: &str, port: u16, range: &str) -> Result<()> {
        self.call("CreateSecurityGroupRule", &inbound_rule(group, port, range)).await.map(drop)
    }

    /// `range` must be spelled as the rule has it.
    pub async fn delete_inbound_rule(&self, group: &str, port: u16, range: &str) -> Result<()> {
        self.call("DeleteSecurityGroupRule", &inbound_rule(group, port, range)).await.map(drop)
    }

    pub async fn create_tag(&self, resource: &str, tag: &Tag) -> Result<()> {
        self.call("CreateTags", &json!({ "ResourceIds": [resource], "Tags": [tag] })).await.map(drop)
    }

    /// Removes the tag only if it still has this value.
    pub async fn delete_tag(&self, resource: &str, tag: &Tag) -> Result<()> {
        self.call("DeleteTags", &json!({ "ResourceIds": [resource], "Tags": [tag] })).await.map(drop)
    }
}

fn inbound_rule(group: &str, port: u16, range: &str) -> Value {
    json!({
        "SecurityGroupId": group,
        "Flow": "Inbound",
        // Left out, the protocol would be "all".
        "IpProtocol": "tcp",
        "FromPortRange": port,
        "ToPortRange": port,
        "IpRange": range,
    })
}
