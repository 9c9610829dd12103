//! A security group, with whatever else is on its load balancer.

mod port;

use std::collections::BTreeSet;
use std::rc::Rc;

use async_trait::async_trait;
use kreach_net::{Failure, FailureKind};
pub(super) use port::USUAL_PORT;
use port::{choose_port, listens, no_listener};

use super::{Outcome, Target};
use crate::check::GroupChoice;
use crate::clouds::{Balancer, BalancerFilter, Cloud, Group, Network, Rule, Selector, exactly_one};
use crate::line::Line;
use crate::observed::{NodePath, Observed, Peer, Permanence, PortClaim, Quota, SideDoor};
use crate::options::Options;

#[derive(Clone)]
pub(super) struct SecurityGroup {
    cloud: Rc<dyn Cloud>,
    /// `None` for a load balancer that has no group.
    group: Option<String>,
    network: Option<Network>,
    /// The other groups that admit the same traffic, each with its load balancer.
    neighbours: Vec<(String, String)>,
    neighbours_standing: Permanence,
    /// The refusal to write to a group that a Cluster API provider owns.
    owned: Option<Failure>,
    /// Neither the allowlist nor a load balancer gave the port.
    is_port_guessed: bool,
    /// What stays the same from one observation to the next.
    pub constant: Observed,
}

impl SecurityGroup {
    pub(super) async fn open(
        cloud: Rc<dyn Cloud>,
        choice: &GroupChoice,
        port: Option<u16>,
        list: &str,
    ) -> Result<Self, Failure> {
        let mut constant = Observed { takes_ipv6: cloud.takes_ipv6(), ..Observed::default() };
        let (group, balancers) = match &choice.balancer {
            Some(name) => behind_balancer(&*cloud, name, &choice.group, port, list, &mut constant).await?,
            None => by_itself(&*cloud, &choice.group, port, &mut constant).await?,
        };
        if balancers.iter().any(|balancer| balancer.internal) {
            let only_internal = balancers.iter().all(|balancer| balancer.internal);
            constant.node_path = if only_internal { NodePath::Inside } else { NodePath::Either };
        }
        constant.balancers.ports.extend(balancers.iter().flat_map(|balancer| &balancer.ports));
        if !balancers.is_empty() {
            constant.balancers.are_public = balancers.iter().all(|balancer| !balancer.internal);
            constant.balancers.are_ipv4_only = balancers.iter().all(|balancer| balancer.is_ipv4_only);
        }
        for Balancer { name, .. } in balancers.iter().filter(|balancer| balancer.exempts_private_link) {
            constant.warnings.push(format!("the load balancer {name} lets PrivateLink traffic past its groups"));
        }
        if let Some(group) = &group {
            constant.quota = quota(&*cloud, group, choice.max_rules, &mut constant.warnings).await?;
        }
        let network = group.as_ref().map_or_else(|| balancers.first()?.network.clone(), |group| group.network.clone());
        let owned = group.as_ref().and_then(|group| Some(owned_by_provider(&group.id, group.controller?)));
        let group = group.map(|group| group.id);
        let pairs = balancers.iter().flat_map(|on| on.groups.iter().map(|id| (id.clone(), on.name.clone())));
        Ok(Self {
            network: network.map(|id| Network { cloud: cloud.clone(), id }),
            neighbours: pairs.filter(|(id, _)| Some(id) != group.as_ref()).collect(),
            neighbours_standing: if choice.balancer.is_some() { Permanence::Lasting } else { Permanence::Uncertain },
            is_port_guessed: port.is_none() && !constant.balancers.ports.contains(&constant.port),
            cloud,
            group,
            owned,
            constant,
        })
    }

    /// For a group that was found by way of its owner.
    pub(super) fn disregard_owner(&mut self) {
        self.owned = None;
    }

    /// Adds the ranges of every prefix list that admits the port, as side doors.
    async fn read_prefix_lists(&self, observed: &mut Observed) -> Result<(), Failure> {
        let entries = observed.entries.iter().map(|entry| (entry.peer.clone(), Permanence::Lasting));
        let doors = observed.side_doors.iter().map(|door| (door.source.clone(), door.permanence));
        let mut read = BTreeSet::new();
        for (peer, permanence) in entries.chain(doors).collect::<Vec<_>>() {
            let Peer::PrefixList(id) = peer else { continue };
            if !read.insert(id.clone()) {
                continue;
            }
            let attempt = format!("see whom the prefix list {id} admits, which may be everyone");
            let ranges = if_allowed(self.cloud.prefix_list(&id).await, &attempt, &mut observed.warnings)?;
            let why = format!("an entry of the prefix list {id}");
            let door = |range| SideDoor { source: Peer::Range(range), why: why.clone(), permanence };
            observed.side_doors.extend(ranges.into_iter().map(door));
        }
        Ok(())
    }
}

async fn by_itself(
    cloud: &dyn Cloud,
    selector: &Selector,
    port: Option<u16>,
    constant: &mut Observed,
) -> Result<(Option<Group>, Vec<Balancer>), Failure> {
    let what = format!("security group {selector} in {}", cloud.title());
    let group = exactly_one(cloud.groups(selector).await?, |group| group.id.clone(), &what)?;
    constant.title = format!("security group {} ({})", group.id, cloud.title());
    let found = cloud.balancers(BalancerFilter::UsingGroup(&group.id)).await;
    if found.is_err() {
        constant.node_path = NodePath::Either;
    }
    let mut balancers =
        if_allowed(found, "see whether its load balancers are internal, or have other groups", &mut constant.warnings)?;
    constant.port = choose_port(port, &balancers);
    for balancer in balancers.extract_if(.., |balancer| !listens(balancer, constant.port)) {
        constant.warnings.push(no_listener(&balancer, constant.port).message);
        constant.balancers.ports.extend(balancer.ports);
    }
    if balancers.len() > 1 {
        constant.balancers.sharing = balancers.iter().map(|balancer| balancer.name.clone()).collect();
    }
    Ok((Some(group), balancers))
}

async fn behind_balancer(
    cloud: &dyn Cloud,
    name: &str,
    selector: &Selector,
    port: Option<u16>,
    list: &str,
    constant: &mut Observed,
) -> Result<(Option<Group>, Vec<Balancer>), Failure> {
    let what = format!("load balancer {name} in {}", cloud.title());
    let balancer = exactly_one(cloud.balancers(BalancerFilter::Named(name)).await?, |found| found.name.clone(), &what)?;
    constant.port = choose_port(port, std::slice::from_ref(&balancer));
    if !listens(&balancer, constant.port) {
        return Err(no_listener(&balancer, constant.port));
    }
    constant.title = format!("load balancer {name} ({})", cloud.title());
    if balancer.groups.is_empty() {
        let why = format!("the load balancer {name} has no security group");
        constant.read_only = Some(Failure::rejected(format!("{why}, so it cannot filter")).with_hint(
            "one that was made without a group can never get one: replace it, or target the group of its instances",
        ));
        let source = Peer::Range(ipnet::IpNet::default());
        constant.side_doors.push(SideDoor { source, why, permanence: Permanence::Lasting });
        return Ok((None, vec![balancer]));
    }
    let attached = Selector::ids(&balancer.groups);
    let mut groups = cloud.groups(if selector.is_empty() { &attached } else { selector }).await?;
    groups.retain(|group| balancer.groups.contains(&group.id));
    if groups.len() > 1 {
        groups = likeliest(cloud, groups, constant.port, list).await?;
    }
    if groups.len() > 1 {
        // The group is ambiguous, which rules out writing. An audit can still read any of them.
        let ids: Vec<_> = groups.iter().map(|group| group.id.clone()).collect();
        let unclear = Failure::invalid(format!("the load balancer {name} has several groups: {}", ids.join(", ")));
        constant.read_only = Some(unclear.with_hint("give the one to edit as `securityGroup`, beside `loadBalancer`"));
        groups.truncate(1);
    }
    let group = exactly_one(groups, |group| group.id.clone(), &format!("security group {selector} on the {what}"))?;
    constant.title = format!("security group {} of {}", group.id, constant.title);
    let users = cloud.balancers(BalancerFilter::UsingGroup(&group.id)).await;
    let users = if_allowed(users, "see whether other load balancers share the group", &mut constant.warnings)?;
    let others = users.into_iter().filter(|other| other.name != name && listens(other, constant.port));
    constant.balancers.sharing = others.map(|other| other.name).collect();
    constant.balancers.is_one_meant = true;
    Ok((Some(group), vec![balancer]))
}

/// The groups that this allowlist has written to; failing that a provider's; failing that those with rules for the port.
async fn likeliest(cloud: &dyn Cloud, groups: Vec<Group>, port: u16, list: &str) -> Result<Vec<Group>, Failure> {
    let mut ranked = Vec::new();
    for group in groups {
        let (mut rules, claims) = cloud.rules(&group.id).await?;
        rules.retain(|rule| rule.span.is_only(port));
        let apart = claims.iter().filter(|stored| stored.port == port).map(|stored| &stored.claim);
        let mut claims = rules.iter().flat_map(|rule| &rule.entry.claims).chain(apart);
        let is_ours = claims.any(|claim| claim.list_name() == Some(list));
        let has_rules = !rules.is_empty();
        ranked.push(((is_ours, has_rules && group.controller.is_some(), has_rules), group));
    }
    let best = ranked.iter().map(|(rank, _)| *rank).max();
    Ok(ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, group)| group).collect())
}

fn owned_by_provider(group: &str, kind: &str) -> Failure {
    Failure::rejected(format!("{group} belongs to Cluster API, whose provider deletes the rules that it does not know"))
        .with_hint(format!("use `target: {{ clusterAPI: {{ kind: {kind}, namespace: …, name: … }} }}`"))
}

async fn quota(
    cloud: &dyn Cloud,
    group: &Group,
    given: Option<usize>,
    warnings: &mut Vec<String>,
) -> Result<Option<Quota>, Failure> {
    let Some(limit) = given else { return if_allowed(cloud.rule_quota(group).await, "check the quota", warnings) };
    let hint = "merge or remove some ranges, or raise the quota and `maxRules`";
    Ok(Some(Quota { limit, used: [0, 0], per_family: true, hint }))
}

/// Tolerates being denied a read that improves a plan but is not required for one.
fn if_allowed<T: Default>(
    outcome: Result<T, Failure>,
    attempt: &str,
    warnings: &mut Vec<String>,
) -> Result<T, Failure> {
    match outcome {
        Err(failure) if failure.kind == FailureKind::Denied => {
            warnings.push(format!("cannot {attempt}: {}", failure.one_line()));
            Ok(T::default())
        }
        outcome => outcome,
    }
}

fn side_door(rule: Rule, port: u16, place: &str, permanence: Permanence) -> Option<SideDoor> {
    Some(SideDoor { why: format!("{} in {place}", rule.span.admitting(port)?), source: rule.entry.peer, permanence })
}

fn claims_on(rule: &Rule) -> impl Iterator<Item = PortClaim> {
    let claims = rule.entry.claims.iter().cloned();
    claims.filter_map(|claim| Some(PortClaim { port: rule.span.only_port()?, range: rule.entry.peer.range()?, claim }))
}

#[async_trait(?Send)]
impl Target for SecurityGroup {
    fn network(&self) -> Option<&Network> {
        self.network.as_ref()
    }

    fn takes_leases(&self) -> bool {
        true
    }

    fn on_port(&self, port: u16) -> Option<Box<dyn Target>> {
        let constant = Observed { port, ..self.constant.clone() };
        Some(Box::new(Self { constant, is_port_guessed: false, ..self.clone() }))
    }

    async fn principal(&self) -> Option<String> {
        self.cloud.principal().await
    }

    async fn observe(&self) -> Result<Observed, Failure> {
        let mut observed = self.constant.clone();
        let port = self.constant.port;
        observed.read_only = observed.read_only.or_else(|| self.owned.clone());
        let Some(group) = &self.group else { return Ok(observed) };
        let (rules, claims) = self.cloud.rules(group).await?;
        if self.is_port_guessed {
            port::check_guessed_port(&rules, &mut observed);
        }
        port::check_chosen_port(&rules, &mut observed);
        for rule in rules {
            if let Some(quota) = &mut observed.quota {
                // A rule that names a group or a prefix list counts in both families.
                let is_ipv6 = rule.entry.peer.range().map(|range| range.addr().is_ipv6());
                quota.used[0] += usize::from(is_ipv6 != Some(true));
                quota.used[1] += usize::from(is_ipv6.unwrap_or(quota.per_family));
            }
            if rule.span.is_only(port) {
                observed.entries.push(rule.entry);
            } else {
                observed.on_other_ports.extend(claims_on(&rule));
                observed.side_doors.extend(side_door(rule, port, group, Permanence::Lasting));
            }
        }
        let (here, elsewhere): (Vec<_>, Vec<_>) = claims.into_iter().partition(|stored| stored.port == port);
        observed.attach(here.into_iter().map(|stored| (stored.range, stored.claim)).collect());
        observed.on_other_ports.extend(elsewhere);
        for (other, balancer) in &self.neighbours {
            let place = format!("{other}, a second group on the load balancer {balancer}");
            let (rules, _) = self.cloud.rules(other).await?;
            let doors = rules.into_iter().filter_map(|rule| side_door(rule, port, &place, self.neighbours_standing));
            observed.side_doors.extend(doors);
        }
        self.read_prefix_lists(&mut observed).await?;
        Ok(observed)
    }

    async fn write(&self, lines: &[&Line], _: &Options<'_>) -> Result<Outcome, Failure> {
        let group = self.group.as_deref().ok_or_else(|| Failure::rejected("there is no security group to write to"))?;
        for line in lines {
            self.cloud.write(group, self.constant.port, line).await?;
        }
        Ok(Outcome::Written)
    }
}
