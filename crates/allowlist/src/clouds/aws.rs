//! AWS. A claim is a tag on the rule itself, set in the call that makes the rule.

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_cloud::aws::ec2::{self, Filter, NatGatewayScaling, NewRule};
use kreach_cloud::aws::{Aws, AwsError, elb, sts};
use kreach_net::Failure;

use super::{Balancer, BalancerFilter, Cloud, Gateway, Group, Networks, Rule, RuleScope, Selector, is_capa_owned};
use crate::claim::Claim;
use crate::line::{Action, Line};
use crate::observed::{Entry, Peer, PortClaim, Quota};

const USUAL_QUOTA: usize = 60;
/// Error codes that mean the change is already made: by someone else, or by an earlier attempt whose reply was lost.
const OVERTAKEN: [&str; 3] =
    ["InvalidPermission.Duplicate", "InvalidPermission.NotFound", "InvalidSecurityGroupRuleId.NotFound"];

#[async_trait(?Send)]
impl Networks for Aws {
    fn title(&self) -> String {
        format!("AWS {}", self.region())
    }

    async fn networks(&self, selector: &Selector) -> Result<Vec<(String, Vec<IpNet>)>, Failure> {
        let vpcs = ec2::describe_vpcs(self, &filters("vpc-id", selector)).await?;
        Ok(vpcs.iter().map(|vpc| (vpc.vpc_id.clone(), vpc.ranges())).collect())
    }

    async fn gateways(&self, network: Option<&str>, selector: &Selector) -> Result<Vec<Gateway>, Failure> {
        let mut filters = filters("nat-gateway-id", selector);
        filters.extend(network.map(|vpc| Filter::new("vpc-id", [vpc])));
        Ok(ec2::describe_nat_gateway_scaling(self, &filters).await?.into_iter().filter_map(gateway).collect())
    }
}

#[async_trait(?Send)]
impl Cloud for Aws {
    fn takes_ipv6(&self) -> bool {
        true
    }

    async fn balancers(&self, which: BalancerFilter<'_>) -> Result<Vec<Balancer>, Failure> {
        let name = if let BalancerFilter::Named(name) = which { Some(name) } else { None };
        let mut found = Vec::new();
        for balancer in elb::describe_load_balancers(self, name).await? {
            if which.matches(&balancer.load_balancer_name, &balancer.security_groups) {
                found.push(Balancer {
                    ports: elb::listener_ports(self, &balancer).await?,
                    exempts_private_link: balancer.exempts_private_link(),
                    is_ipv4_only: balancer.is_ipv4_only(),
                    name: balancer.load_balancer_name,
                    network: balancer.vpc_id,
                    internal: balancer.scheme.as_deref() == Some("internal"),
                    groups: balancer.security_groups,
                });
            }
        }
        Ok(found)
    }

    async fn groups(&self, selector: &Selector) -> Result<Vec<Group>, Failure> {
        let groups = ec2::describe_security_groups(self, &filters("group-id", selector)).await?.into_iter();
        let group = |group: ec2::SecurityGroup| {
            let controller = is_capa_owned(&group.tags).then_some("AWSCluster");
            Group { id: group.group_id, network: group.vpc_id, controller, max_rules: group.max_rules }
        };
        Ok(groups.map(group).collect())
    }

    async fn rule_quota(&self, group: &Group) -> Result<Option<Quota>, Failure> {
        let hint = "merge or remove some ranges; if the account's quota is higher, give it as `maxRules` in the target";
        Ok(Some(Quota { limit: group.max_rules.unwrap_or(USUAL_QUOTA), used: [0, 0], per_family: true, hint }))
    }

    async fn rules(&self, group: &str) -> Result<(Vec<Rule>, Vec<PortClaim>), Failure> {
        let inbound = ec2::describe_rules(self, group).await?.into_iter().filter(|rule| !rule.is_egress);
        Ok((inbound.filter_map(rule).collect(), Vec::new()))
    }

    async fn prefix_list(&self, id: &str) -> Result<Vec<IpNet>, Failure> {
        Ok(ec2::prefix_list_ranges(self, id).await?)
    }

    /// The last part of the ARN, such as `assumed-role/ops/ana`.
    async fn principal(&self) -> Option<String> {
        let arn = sts::caller_identity(self).await.ok()?.arn;
        Some(arn.splitn(6, ':').last()?.to_owned())
    }

    async fn write(&self, group: &str, port: u16, line: &Line) -> Result<(), Failure> {
        match change(self, group, port, line).await {
            Err(error) if error.code().is_some_and(|code| OVERTAKEN.contains(&code)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

async fn change(aws: &Aws, group: &str, port: u16, line: &Line) -> Result<(), AwsError> {
    if let (Action::Remove, Some(rule)) = (line.action, &line.handle) {
        return ec2::revoke_ingress(aws, group, rule).await;
    }
    for (key, value) in line.claims.iter().map(|claim| claim.tag("")) {
        match (line.action, &line.handle, line.source.range()) {
            (Action::Add, _, Some(range)) => {
                let description = &format!("kreach: {}", line.why);
                ec2::authorize_ingress(aws, group, &NewRule { port, range, description, tag: (&key, &value) }).await?;
            }
            (Action::Mark, Some(rule), _) => ec2::create_tag(aws, rule, &key, &value).await?,
            (Action::Unmark, Some(rule), _) => ec2::delete_tag(aws, rule, &key).await?,
            _ => {}
        }
    }
    Ok(())
}

fn filters(id_filter: &str, selector: &Selector) -> Vec<Filter> {
    let mut filters = Filter::tags(&selector.tags);
    filters.extend((!selector.ids.is_empty()).then(|| Filter::new(id_filter, &selector.ids)));
    filters
}

fn gateway(NatGatewayScaling { gateway: found, adds_addresses, .. }: NatGatewayScaling) -> Option<Gateway> {
    if !matches!(&*found.state, "pending" | "available") || found.connectivity_type.as_deref() == Some("private") {
        return None;
    }
    // An address that is being disassociated still carries its open connections.
    let addresses = || found.addresses.iter().filter(|address| address.status.as_deref() != Some("failed"));
    let awaited =
        addresses().any(|address| address.status.as_deref() == Some("associating") && address.public_ip.is_none());
    Some(Gateway {
        pending: found.state == "pending" || awaited,
        addresses: addresses().filter_map(|address| address.public_ip).collect(),
        id: found.nat_gateway_id,
        adds_addresses,
    })
}

fn rule(found: ec2::Rule) -> Option<Rule> {
    let range = found.range.map(|range| Peer::Range(range.trunc()));
    let group = found.referenced_group().map(|group| Peer::Group(group.to_owned()));
    let entry = Entry {
        peer: range.or(group).or(found.prefix_list_id.map(Peer::PrefixList))?,
        claims: found.tags.iter().filter_map(|(key, value)| Claim::from_tag("", key, value)).collect(),
        handle: found.security_group_rule_id,
        description: found.description.filter(|text| !text.is_empty()),
    };
    Some(Rule { entry, span: RuleScope::new(&found.ip_protocol, found.from_port, found.to_port) })
}
