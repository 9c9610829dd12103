//! Outscale. Its rules take no tags, so a claim is a tag on the group that names the port and the range. The tag is
//! written before its rule and removed after it, so no interruption leaves a rule that looks like someone else's.

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_cloud::outscale::{self, Outscale, Tag};
use kreach_net::Failure;
use serde_json::{Value, json};

use super::{Balancer, BalancerFilter, Cloud, Gateway, Group, Networks, Rule, RuleScope, Selector, exactly_one};
use crate::claim::Claim;
use crate::line::{Action, Line};
use crate::observed::{Entry, Peer, PortClaim, Quota};

#[async_trait(?Send)]
impl Networks for Outscale {
    fn title(&self) -> String {
        format!("Outscale {}", self.region())
    }

    async fn networks(&self, selector: &Selector) -> Result<Vec<(String, Vec<IpNet>)>, Failure> {
        let nets = self.nets(filters("NetIds", selector)).await?.into_iter();
        Ok(nets.filter(|net| has_all(&net.tags, selector)).map(|net| (net.net_id, vec![net.ip_range])).collect())
    }

    async fn gateways(&self, network: Option<&str>, selector: &Selector) -> Result<Vec<Gateway>, Failure> {
        let mut filters = filters("NatServiceIds", selector);
        if let Some(net) = network {
            filters["NetIds"] = json!([net]);
        }
        let mut services = self.nat_services(filters).await?;
        services.retain(|nat| matches!(&*nat.state, "pending" | "available") && has_all(&nat.tags, selector));
        let gateway = |nat: outscale::NatService| Gateway {
            pending: nat.is_pending(),
            addresses: nat.addresses(),
            id: nat.nat_service_id,
            adds_addresses: false,
        };
        Ok(services.into_iter().map(gateway).collect())
    }
}

#[async_trait(?Send)]
impl Cloud for Outscale {
    fn takes_ipv6(&self) -> bool {
        false
    }

    async fn balancers(&self, which: BalancerFilter<'_>) -> Result<Vec<Balancer>, Failure> {
        let mut found = self.load_balancers().await?;
        found.retain(|balancer| which.matches(&balancer.load_balancer_name, &balancer.security_groups));
        let balancer = |found: outscale::LoadBalancer| Balancer {
            ports: found.ports(),
            name: found.load_balancer_name,
            network: found.net_id,
            internal: found.load_balancer_type == "internal",
            is_ipv4_only: true,
            groups: found.security_groups,
            exempts_private_link: false,
        };
        Ok(found.into_iter().map(balancer).collect())
    }

    async fn groups(&self, selector: &Selector) -> Result<Vec<Group>, Failure> {
        let groups = self.security_groups(filters("SecurityGroupIds", selector)).await?.into_iter();
        let group = |group: outscale::SecurityGroup| {
            let owned = group.tags.iter().any(|tag| tag.key.starts_with("OscK8sClusterID/") && tag.value == "owned");
            let controller = owned.then_some("OscCluster");
            Group { id: group.security_group_id, network: group.net_id, controller, max_rules: None }
        };
        Ok(groups.filter(|group| has_all(&group.tags, selector)).map(group).collect())
    }

    async fn rule_quota(&self, group: &Group) -> Result<Option<Quota>, Failure> {
        let name = if group.network.is_some() { "vpc_sg_rule_limit" } else { "sg_rule_limit" };
        let hint = "merge or remove some ranges, or ask Outscale to raise the quota";
        Ok(self.quota(name, &group.id).await?.map(|limit| Quota { limit, used: [0, 0], per_family: false, hint }))
    }

    async fn rules(&self, group: &str) -> Result<(Vec<Rule>, Vec<PortClaim>), Failure> {
        let found = self.security_groups(json!({ "SecurityGroupIds": [group] })).await?;
        let what = format!("security group {group} in {}", self.title());
        let found = exactly_one(found, |group| group.security_group_id.clone(), &what)?;
        let claims = found.tags.iter().filter_map(claim_in).collect();
        Ok((found.inbound_rules.iter().flat_map(sources_of).collect(), claims))
    }

    async fn write(&self, group: &str, port: u16, line: &Line) -> Result<(), Failure> {
        let Some(range) = line.source.range() else { return Ok(()) };
        if let (Action::Remove, Some(spelling)) = (line.action, &line.handle)
            && let Err(error) = self.delete_inbound_rule(group, port, spelling).await
            && has_rule(self, group, port, range).await?
        {
            return Err(error.into());
        }
        for (key, value) in line.claims.iter().map(|claim| claim.tag(&scope(port, range))) {
            match line.action {
                Action::Add | Action::Mark => self.create_tag(group, &Tag { key, value }).await?,
                _ => self.delete_tag(group, &Tag { key, value }).await?,
            }
        }
        if line.action == Action::Add
            && let Err(error) = self.create_inbound_rule(group, port, &range.to_string()).await
            && !(error.is_conflict() && has_rule(self, group, port, range).await?)
        {
            if error.is_final_refusal()
                && let Err(failure) = take_back(self, group, port, range, &line.claims).await
            {
                tracing::debug!("cannot take back the mark for {range}: {failure}");
            }
            return Err(error.into());
        }
        Ok(())
    }
}

/// Removes the claim tags of a rule that Outscale refused. Otherwise a rule that is later added by hand would look like
/// kreach's.
async fn take_back(cloud: &Outscale, group: &str, port: u16, range: IpNet, claims: &[Claim]) -> Result<(), Failure> {
    if !has_rule(cloud, group, port, range).await? {
        for (key, value) in claims.iter().map(|claim| claim.tag(&scope(port, range))) {
            cloud.delete_tag(group, &Tag { key, value }).await?;
        }
    }
    Ok(())
}

/// Outscale documents no code for a duplicate or an absent rule, so a failed write is judged by what is there.
async fn has_rule(cloud: &Outscale, group: &str, port: u16, range: IpNet) -> Result<bool, Failure> {
    let (rules, _) = cloud.rules(group).await?;
    Ok(rules.iter().any(|rule| rule.span.is_only(port) && rule.entry.peer.range() == Some(range)))
}

fn scope(port: u16, range: IpNet) -> String {
    format!("{port}/{range}/")
}

/// Reads a key such as `kreach.dev/v1/6443/198.51.100.0/24/list/edge`.
fn claim_in(tag: &Tag) -> Option<PortClaim> {
    let port = tag.key.split('/').nth(2)?.parse().ok()?;
    let range = tag.key.split('/').skip(3).take(2).collect::<Vec<_>>().join("/").parse().ok()?;
    Some(PortClaim { port, range, claim: Claim::from_tag(&scope(port, range), &tag.key, &tag.value)? })
}

fn sources_of(rule: &outscale::Rule) -> Vec<Rule> {
    let span = RuleScope::new(&rule.ip_protocol, rule.from_port_range, rule.to_port_range);
    let groups = rule.member_groups().map(|id| Entry { peer: Peer::Group(id.to_owned()), ..Entry::listed(id) });
    let listed = rule.ip_ranges.iter().chain(&rule.service_ids).map(|text| Entry::listed(text));
    listed.chain(groups).map(|entry| Rule { entry, span }).collect()
}

fn filters(id_filter: &str, selector: &Selector) -> Value {
    let lists = [(id_filter, selector.ids.clone()), ("Tags", selector.tag_pairs().collect())];
    lists.into_iter().filter(|(_, values)| !values.is_empty()).collect()
}

/// Outscale's filter matches any one of the tags.
fn has_all(tags: &[Tag], selector: &Selector) -> bool {
    selector.tags.iter().all(|(key, value)| tags.iter().any(|tag| (&tag.key, &tag.value) == (key, value)))
}
