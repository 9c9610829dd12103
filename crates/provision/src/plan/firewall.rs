//! Security groups, and the rules that let a way in reach the API server and nothing else.

use super::step::Step;
use crate::call::Call;
use crate::design::Design;
use crate::observed::{Group, Observed, Rule};

/// A group, which has no ID before it exists.
#[derive(Clone, Copy)]
pub(super) struct GroupName<'a> {
    pub id: &'a str,
    /// For people.
    pub label: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum Peer<'a> {
    Group(GroupName<'a>),
    Range(&'a str),
}

pub(super) struct WantedRule<'a> {
    pub group: GroupName<'a>,
    pub is_egress: bool,
    pub peer: Peer<'a>,
    pub port: u16,
    pub description: &'a str,
}

impl<'a> GroupName<'a> {
    pub(super) fn new(found: Option<&'a Group>, label: &'a str) -> Self {
        Self { id: found.map_or("", |group| &group.group_id), label }
    }
}

impl WantedRule<'_> {
    fn is(&self, rule: &Rule) -> bool {
        let (Peer::Group(GroupName { id: peer, .. }) | Peer::Range(peer)) = self.peer;
        rule.group_id == self.group.id
            && rule.is_egress == self.is_egress
            && rule.peer() == peer
            && rule.to_port == Some(self.port.into())
    }

    fn create(&self, design: &Design) -> Step {
        let (name, way) = if self.is_egress {
            ("AuthorizeSecurityGroupEgress", "out to")
        } else {
            ("AuthorizeSecurityGroupIngress", "in from")
        };
        let (list, key, id, label) = match self.peer {
            Peer::Group(group) => ("Groups", "GroupId", group.id, group.label),
            Peer::Range(range) => ("IpRanges", "CidrIp", range, range),
        };
        let mut call = Call::ec2(name)
            .with("GroupId", self.group.id)
            .with("IpPermissions.1.IpProtocol", "tcp")
            .with("IpPermissions.1.FromPort", self.port)
            .with("IpPermissions.1.ToPort", self.port)
            .with(format!("IpPermissions.1.{list}.1.{key}"), id)
            .with_ec2_tags(&["security-group-rule"], &design.all_tags());
        if !self.description.is_empty() {
            call = call.with(format!("IpPermissions.1.{list}.1.Description"), self.description);
        }
        Step::create(format!("a rule in {}: port {} {way} {label}", self.group.label, self.port), call)
    }
}

pub(super) fn group(design: &Design, name: &str, description: &str, found: Option<&Group>) -> Option<Step> {
    let call = Call::ec2("CreateSecurityGroup")
        .with("GroupName", name)
        .with("GroupDescription", description)
        .with("VpcId", &design.site.network.vpc_id)
        .with_ec2_tags(&["security-group"], &design.all_tags());
    // That rule has no ID yet, so its removal cannot be a step of the first plan.
    let resource = format!("the security group {name} (and remove its default rule, which allows all egress)");
    found.is_none().then(|| Step::create(resource, call))
}

/// The two rules between the way's own group and the API server's. The descriptions are of its own, and then the other.
pub(super) fn to_api_server<'a>(
    design: &'a Design,
    own: GroupName<'a>,
    descriptions: [&'a str; 2],
) -> Vec<WantedRule<'a>> {
    let cluster = GroupName { id: &design.cluster_group, label: &design.cluster_group };
    let port = design.site.server.port();
    vec![
        WantedRule { group: own, is_egress: true, peer: Peer::Group(cluster), port, description: descriptions[0] },
        WantedRule { group: cluster, is_egress: false, peer: Peer::Group(own), port, description: descriptions[1] },
    ]
}

/// Adds before it removes. Of the rules that lack the tag, it removes only a new group's own, which allows all egress.
pub(super) fn rules(design: &Design, wanted: &[WantedRule<'_>], observed: &Observed) -> Vec<Step> {
    let missing = wanted.iter().filter(|wanted| !observed.rules.iter().any(|rule| wanted.is(rule)));
    let is_ours = |rule: &Rule| design.way.owns(&rule.tags) || (rule.is_egress && rule.ip_protocol == "-1");
    let stale = observed.rules.iter().filter(|rule| is_ours(rule) && !wanted.iter().any(|wanted| wanted.is(rule)));
    missing.map(|rule| rule.create(design)).chain(stale.map(revoke)).collect()
}

pub(super) fn revoke(rule: &Rule) -> Step {
    let (name, way) = if rule.is_egress {
        ("RevokeSecurityGroupEgress", "out to")
    } else {
        ("RevokeSecurityGroupIngress", "in from")
    };
    let call = Call::ec2(name).with("GroupId", &rule.group_id).with("SecurityGroupRuleId.1", &rule.id);
    Step::remove(format!("the rule {} in {}, {way} {}", rule.id, rule.group_id, rule.peer()), call)
}
