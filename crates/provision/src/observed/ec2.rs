//! Security groups and their rules, network interfaces, VPC endpoints and instances.

use kreach_cloud::aws::Aws;
use kreach_cloud::aws::ec2::{self, Filter, InstanceDetails};
use kreach_net::Failure;
use serde::Deserialize;

use crate::way::{OWNER_TAG, Tags, Way};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Group {
    pub group_id: String,
    pub group_name: String,
    pub vpc_id: String,
    #[serde(rename = "tagSet", default, deserialize_with = "ec2::tags")]
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rule {
    #[serde(rename = "securityGroupRuleId")]
    pub id: String,
    pub group_id: String,
    pub is_egress: bool,
    pub ip_protocol: String,
    pub to_port: Option<i32>,
    #[serde(rename = "cidrIpv4", alias = "cidrIpv6")]
    range: Option<String>,
    referenced_group_info: Option<ReferencedGroup>,
    #[serde(rename = "tagSet", default, deserialize_with = "ec2::tags")]
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReferencedGroup {
    group_id: Option<String>,
}

impl Rule {
    pub(crate) fn peer_group(&self) -> Option<&str> {
        self.referenced_group_info.as_ref()?.group_id.as_deref()
    }

    /// A group's ID, or a range.
    pub(crate) fn peer(&self) -> &str {
        self.peer_group().or(self.range.as_deref()).unwrap_or_default()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Interface {
    #[serde(rename = "networkInterfaceId")]
    pub id: String,
    pub status: String,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Endpoint {
    #[serde(rename = "vpcEndpointId")]
    pub id: String,
    service_name: String,
    state: String,
    #[serde(default)]
    pub private_dns_enabled: bool,
    #[serde(rename = "subnetIdSet", default, deserialize_with = "ec2::items")]
    pub subnets: Vec<String>,
    #[serde(rename = "tagSet", default, deserialize_with = "ec2::tags")]
    pub tags: Tags,
}

impl Endpoint {
    /// Such as `ssmmessages`.
    pub(crate) fn service(&self) -> &str {
        self.service_name.rsplit('.').next().unwrap_or_default()
    }

    pub(crate) fn is(&self, state: &str) -> bool {
        self.state.eq_ignore_ascii_case(state)
    }
}

/// In any VPC, since the cluster may have gone.
pub(super) async fn groups(aws: &Aws, way: &Way) -> Result<Vec<Group>, Failure> {
    let names = Filter::new("group-name", [way.name.clone(), way.endpoints_group()]);
    Ok(ec2::describe(aws, "DescribeSecurityGroups", &[names]).await?)
}

pub(super) async fn rules(aws: &Aws, way: &Way, groups: &[String]) -> Result<Vec<Rule>, Failure> {
    let mut rules: Vec<Rule> = ec2::describe(aws, "DescribeSecurityGroupRules", &[ours(way)]).await?;
    rules.retain(|rule| way.owns(&rule.tags) && !groups.contains(&rule.group_id));
    for group in groups {
        rules.extend(ec2::describe(aws, "DescribeSecurityGroupRules", &[Filter::new("group-id", [group])]).await?);
    }
    Ok(rules)
}

/// They have no tags.
pub(super) async fn lambda_interfaces(aws: &Aws, groups: &[String]) -> Result<Vec<Interface>, Failure> {
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let found: Vec<Interface> =
        ec2::describe(aws, "DescribeNetworkInterfaces", &[Filter::new("group-id", groups)]).await?;
    Ok(found.into_iter().filter(|interface| interface.description.starts_with("AWS Lambda VPC ENI")).collect())
}

pub(super) async fn endpoints(aws: &Aws, way: &Way) -> Result<Vec<Endpoint>, Failure> {
    let found: Vec<Endpoint> = ec2::describe(aws, "DescribeVpcEndpoints", &[ours(way)]).await?;
    Ok(found.into_iter().filter(|endpoint| way.owns(&endpoint.tags) && !endpoint.is("deleted")).collect())
}

pub(super) async fn instances(aws: &Aws, way: &Way) -> Result<Vec<InstanceDetails>, Failure> {
    let mut found = ec2::describe_instance_details(aws, &[ours(way)]).await?;
    found.retain(|instance| way.owns(&instance.tags) && !instance.is_in(&["terminated"]));
    found.sort_by_key(|instance| instance.launch_time);
    Ok(found)
}

fn ours(way: &Way) -> Filter {
    Filter::new(format!("tag:{OWNER_TAG}"), [way.owner()])
}
