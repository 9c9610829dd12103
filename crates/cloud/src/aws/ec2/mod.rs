//! EC2: what its calls share, which is filters, paging and the shape of lists and tags.

mod instances;
mod networks;
mod security_groups;

use std::collections::BTreeMap;

pub use instances::{
    Instance, InstanceDetails, InstanceState, describe_instance_details, describe_instances, start_instance,
};
pub use networks::{
    NatAddress, NatGateway, NatGatewayScaling, Vpc, describe_nat_gateway_scaling, describe_nat_gateways, describe_vpcs,
};
pub use security_groups::{
    NewRule, Rule, SecurityGroup, authorize_ingress, create_tag, delete_tag, describe_rules, describe_security_groups,
    prefix_list_ranges, revoke_ingress,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::call::unreadable;
use super::{Aws, AwsError, Operation, Service};

pub const EC2: Service = Service { id: "EC2", name: "ec2" };
pub const VERSION: &str = "2016-11-15";

/// Matches what has any of the values. Several filters must all match.
#[derive(Debug, Clone)]
pub struct Filter {
    name: String,
    values: Vec<String>,
}

impl Filter {
    /// The values are taken literally: EC2's wildcards are escaped.
    pub fn new(name: impl Into<String>, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let literal = |value: &str| value.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
        Self { name: name.into(), values: values.into_iter().map(|value| literal(value.as_ref())).collect() }
    }

    pub fn tags(tags: &BTreeMap<String, String>) -> Vec<Self> {
        tags.iter().map(|(key, value)| Self::new(format!("tag:{key}"), [value])).collect()
    }
}

/// One page of any Describe call. A new call adds the name of its list here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: DeserializeOwned")]
struct Page<T> {
    #[serde(alias = "natGatewaySet", alias = "vpcSet", alias = "securityGroupInfo", alias = "securityGroupRuleSet")]
    #[serde(alias = "reservationSet", alias = "subnetSet", alias = "routeTableSet", alias = "networkInterfaceSet")]
    #[serde(alias = "vpcEndpointSet", alias = "instanceConnectEndpointSet", alias = "instanceTypeOfferingSet")]
    #[serde(alias = "regionInfo", alias = "entrySet")]
    list: Option<List<T>>,
    next_token: Option<String>,
    request_id: Option<IgnoredAny>,
}

/// Everything that matches, from every page. A page may be empty and still not be the last.
pub async fn describe<T: DeserializeOwned>(
    aws: &Aws,
    name: &'static str,
    filters: &[Filter],
) -> Result<Vec<T>, AwsError> {
    describe_with(aws, name, &[("MaxResults", "1000")], filters).await
}

/// The same, for a call that has smaller pages or other parameters.
pub async fn describe_with<T: DeserializeOwned>(
    aws: &Aws,
    name: &'static str,
    options: &[(&str, &str)],
    filters: &[Filter],
) -> Result<Vec<T>, AwsError> {
    let mut parameters: Vec<_> = options.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    for (n, filter) in (1..).zip(filters) {
        parameters.push((format!("Filter.{n}.Name"), filter.name.clone()));
        parameters.extend((1..).zip(&filter.values).map(|(m, value)| (format!("Filter.{n}.Value.{m}"), value.clone())));
    }
    let operation = Operation::read(EC2, name, "*");
    let fixed = parameters.len();
    let mut found = Vec::new();
    loop {
        let page: Page<T> = aws.query(&operation, VERSION, &parameters).await?;
        // EC2 may omit an empty list, but always sends a request ID. A reply with neither is not from EC2, and must not
        // be read as empty.
        if page.list.is_none() && page.request_id.is_none() {
            return Err(unreadable(&operation, &"it is not from EC2"));
        }
        found.extend(page.list.into_iter().flat_map(|list| list.item));
        let Some(token) = page.next_token.filter(|token| !token.is_empty()) else { return Ok(found) };
        parameters.truncate(fixed);
        parameters.push(("NextToken".to_owned(), token));
    }
}

/// The regions that the account has turned on.
pub async fn enabled_regions(aws: &Aws) -> Result<Vec<String>, AwsError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Region {
        region_name: String,
    }
    let regions: Vec<Region> = describe_with(aws, "DescribeRegions", &[], &[]).await?;
    Ok(regions.into_iter().map(|region| region.region_name).collect())
}

/// A list of `<item>` elements, or of `<member>` as the other query services have it.
#[derive(Deserialize)]
struct List<T> {
    #[serde(default = "Vec::new", alias = "member")]
    item: Vec<T>,
}

pub fn items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(list: D) -> Result<Vec<T>, D::Error> {
    Ok(List::deserialize(list)?.item)
}

pub fn tags<'de, D: Deserializer<'de>>(list: D) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(Deserialize)]
    struct Tag {
        key: String,
        #[serde(default)]
        value: String,
    }
    Ok(items(list)?.into_iter().map(|Tag { key, value }| (key, value)).collect())
}
