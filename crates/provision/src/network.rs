//! Chooses subnets in the cluster's VPC, and finds out whether an instance there could reach Session Manager.

use std::cmp::Reverse;

use kreach_cloud::aws::Aws;
use kreach_cloud::aws::ec2::{self, Filter};
use kreach_net::Failure;
use serde::Deserialize;

use crate::observed::Endpoint;
use crate::site::Site;

/// What the SSM agent calls.
pub(crate) const AGENT_SERVICES: [&str; 2] = ["ssm", "ssmmessages"];
/// EKS needs some free addresses in each of its subnets for an upgrade.
const FEWEST_FREE_ADDRESSES: u32 = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Subnet {
    pub subnet_id: String,
    availability_zone: String,
    #[serde(default)]
    available_ip_address_count: u32,
    #[serde(default)]
    ipv6_native: bool,
    #[serde(default)]
    outpost_arn: String,
}

impl Subnet {
    /// A Local Zone's name has more than one letter after the region's.
    fn is_usable(&self, region: &str) -> bool {
        let is_ordinary = self.availability_zone.len() == region.len() + 1 && self.outpost_arn.is_empty();
        is_ordinary && !self.ipv6_native && self.available_ip_address_count >= FEWEST_FREE_ADDRESSES
    }
}

/// Those that were `chosen`, or else the cluster's usable ones, with the most free addresses first. Never empty.
pub(crate) async fn subnets(aws: &Aws, site: &Site, chosen: &[String]) -> Result<Vec<Subnet>, Failure> {
    let vpc = &site.network.vpc_id;
    let mut subnets: Vec<Subnet> = ec2::describe(aws, "DescribeSubnets", &[Filter::new("vpc-id", [vpc])]).await?;
    if let Some(stray) = chosen.iter().find(|id| subnets.iter().all(|subnet| subnet.subnet_id != **id)) {
        return Err(Failure::invalid(format!("{stray} is not a subnet of the cluster's VPC, {vpc}")));
    }
    subnets.retain(|subnet| match chosen {
        [] => site.network.subnet_ids.contains(&subnet.subnet_id) && subnet.is_usable(aws.region()),
        _ => chosen.contains(&subnet.subnet_id),
    });
    subnets.sort_by_key(|subnet| (Reverse(subnet.available_ip_address_count), subnet.subnet_id.clone()));
    if subnets.is_empty() {
        return Err(Failure::invalid("none of the cluster's subnets has free IPv4 addresses in an ordinary zone")
            .with_hint(format!("name another subnet of {vpc} with --subnet")));
    }
    Ok(subnets)
}

pub(crate) fn one_in_each_zone(mut subnets: Vec<Subnet>) -> Vec<Subnet> {
    subnets.sort_by(|one, other| one.availability_zone.cmp(&other.availability_zone));
    subnets.dedup_by(|later, first| later.availability_zone == first.availability_zone);
    subnets
}

pub(crate) struct Placement {
    pub subnet: String,
    /// It has a default route that works without a public address.
    pub has_way_out: bool,
}

/// The best of these subnets for an instance of this type.
pub(crate) async fn place(
    aws: &Aws,
    site: &Site,
    subnets: &[Subnet],
    instance_type: &str,
) -> Result<Placement, Failure> {
    #[derive(Deserialize)]
    struct Offering {
        location: String,
    }
    let of_type = [Filter::new("instance-type", [instance_type])];
    let in_vpc = [Filter::new("vpc-id", [&site.network.vpc_id])];
    let by_zone = [("LocationType", "availability-zone")];
    let (offerings, tables) = tokio::try_join!(
        ec2::describe_with::<Offering>(aws, "DescribeInstanceTypeOfferings", &by_zone, &of_type),
        ec2::describe_with::<RouteTable>(aws, "DescribeRouteTables", &[("MaxResults", "100")], &in_vpc),
    )?;
    let offered = subnets.iter().filter(|subnet| offerings.iter().any(|it| it.location == subnet.availability_zone));
    let placements =
        offered.map(|subnet| Placement { subnet: subnet.subnet_id.clone(), has_way_out: has_way_out(subnet, &tables) });
    placements.min_by_key(|placement| !placement.has_way_out).ok_or_else(|| {
        Failure::invalid(format!("EC2 offers no {instance_type} in the zones of these subnets"))
            .with_hint("choose another with --instance-type, such as t3.micro")
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RouteTable {
    #[serde(default, deserialize_with = "ec2::items")]
    association_set: Vec<Association>,
    #[serde(default, deserialize_with = "ec2::items")]
    route_set: Vec<NetworkRoute>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Association {
    subnet_id: String,
    main: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NetworkRoute {
    destination_cidr_block: String,
    gateway_id: String,
    state: String,
}

fn has_way_out(subnet: &Subnet, tables: &[RouteTable]) -> bool {
    let table_with =
        |is_it: &dyn Fn(&Association) -> bool| tables.iter().find(|table| table.association_set.iter().any(is_it));
    let table = table_with(&|it| it.subnet_id == subnet.subnet_id).or_else(|| table_with(&|it| it.main));
    table.into_iter().flat_map(|table| &table.route_set).any(|route| {
        route.destination_cidr_block == "0.0.0.0/0" && route.state == "active" && !route.gateway_id.starts_with("igw-")
    })
}

/// Whether the VPC's DNS already sends all of the agent's calls to endpoints. Fails if it sends only some.
pub(crate) async fn has_agent_endpoints(aws: &Aws, site: &Site) -> Result<bool, Failure> {
    let vpc = &site.network.vpc_id;
    let endpoints: Vec<Endpoint> = ec2::describe(aws, "DescribeVpcEndpoints", &[Filter::new("vpc-id", [vpc])]).await?;
    let is_there =
        |service| endpoints.iter().any(|it| it.service() == service && it.private_dns_enabled && it.is("available"));
    match AGENT_SERVICES.map(is_there) {
        [one, other] if one == other => Ok(one),
        _ => Err(Failure::invalid(format!(
            "{vpc} has only one of the ssm and ssmmessages endpoints, and no NAT gateway"
        ))
        .with_hint("add the other beside it, or use `--route lambda`, which needs neither")),
    }
}

pub(crate) async fn ranges(aws: &Aws, site: &Site) -> Result<Vec<String>, Failure> {
    let vpcs = ec2::describe_vpcs(aws, &[Filter::new("vpc-id", [&site.network.vpc_id])]).await?;
    let ranges = vpcs.iter().flat_map(ec2::Vpc::ranges);
    Ok(ranges.filter(|range| range.addr().is_ipv4()).map(|range| range.to_string()).collect())
}
