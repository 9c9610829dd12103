//! The networks, gateways, load balancers and security groups of AWS and Outscale, in common terms.

mod aws;
mod logins;
mod outscale;

use std::fmt;
use std::net::IpAddr;
use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_net::Failure;
pub use logins::Clouds;
pub(super) use logins::Login;

use super::line::Line;
use super::observed::{Entry, PortClaim, Quota};
use super::spec::Tags;

/// The networks of one account in one region.
#[async_trait(?Send)]
pub(super) trait Networks {
    /// Such as `AWS eu-west-1`.
    fn title(&self) -> String;

    /// Each network's id and ranges.
    async fn networks(&self, selector: &Selector) -> Result<Vec<(String, Vec<IpNet>)>, Failure>;

    /// The gateways that carry traffic to the internet, or soon will.
    async fn gateways(&self, network: Option<&str>, selector: &Selector) -> Result<Vec<Gateway>, Failure>;
}

/// One account in one region, whose security groups kreach edits.
#[async_trait(?Send)]
pub(super) trait Cloud: Networks {
    fn takes_ipv6(&self) -> bool;

    async fn balancers(&self, which: BalancerFilter<'_>) -> Result<Vec<Balancer>, Failure>;

    async fn groups(&self, selector: &Selector) -> Result<Vec<Group>, Failure>;

    /// A quota of inbound rules with nothing used yet, if there is one.
    async fn rule_quota(&self, group: &Group) -> Result<Option<Quota>, Failure>;

    /// The group's inbound rules, and the claims that are stored apart from their rules.
    async fn rules(&self, group: &str) -> Result<(Vec<Rule>, Vec<PortClaim>), Failure>;

    /// The ranges of a prefix list that a rule names.
    async fn prefix_list(&self, _: &str) -> Result<Vec<IpNet>, Failure> {
        Ok(Vec::new())
    }

    /// Whose credentials these are, if the cloud will say.
    async fn principal(&self) -> Option<String> {
        None
    }

    /// Makes one change. It is no failure if someone else has just made the same one.
    async fn write(&self, group: &str, port: u16, line: &Line) -> Result<(), Failure>;
}

#[derive(Clone)]
pub(super) struct Network {
    pub cloud: Rc<dyn Networks>,
    pub id: String,
}

/// Matches what has one of the ids, if any are given, and all of the tags.
#[derive(Debug, Clone, Default)]
pub(super) struct Selector {
    pub ids: Vec<String>,
    pub tags: Tags,
}

impl Selector {
    pub(super) fn ids(ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { ids: ids.into_iter().map(Into::into).collect(), tags: Tags::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.tags.is_empty()
    }

    fn tag_pairs(&self) -> impl Iterator<Item = String> {
        self.tags.iter().map(|(key, value)| format!("{key}={value}"))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.ids.iter().cloned().chain(self.tag_pairs()).collect::<Vec<_>>().join(", "))
    }
}

pub(super) struct Gateway {
    pub id: String,
    /// Its addresses are not all known yet.
    pub pending: bool,
    pub addresses: Vec<IpAddr>,
    /// The cloud gives it more addresses unasked.
    pub adds_addresses: bool,
}

#[derive(Clone, Copy)]
pub(super) enum BalancerFilter<'a> {
    Named(&'a str),
    UsingGroup(&'a str),
}

impl BalancerFilter<'_> {
    fn matches(self, name: &str, groups: &[String]) -> bool {
        match self {
            Self::Named(wanted) => name == wanted,
            Self::UsingGroup(wanted) => groups.iter().any(|group| group == wanted),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Balancer {
    pub name: String,
    pub network: Option<String>,
    pub internal: bool,
    pub is_ipv4_only: bool,
    pub groups: Vec<String>,
    pub ports: Vec<u16>,
    /// Traffic from PrivateLink endpoints gets past its groups.
    pub exempts_private_link: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Group {
    pub id: String,
    pub network: Option<String>,
    /// The kind of Cluster API object whose provider owns it.
    pub controller: Option<&'static str>,
    /// Its quota of rules, if the cloud gives that with the group.
    pub max_rules: Option<usize>,
}

/// One source of one inbound rule.
pub(super) struct Rule {
    pub entry: Entry,
    pub span: RuleScope,
}

/// What a rule lets through, whichever way the cloud spells it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RuleScope {
    Tcp(i64, i64),
    Everything,
    NotTcp,
}

impl RuleScope {
    pub(super) fn new(protocol: &str, from: Option<impl Into<i64>>, to: Option<impl Into<i64>>) -> Self {
        match (&*protocol.to_ascii_lowercase(), from.map(Into::into), to.map(Into::into)) {
            // The ports of an all-protocol rule mean nothing, whatever they say.
            ("-1" | "all" | "", ..) => Self::Everything,
            ("tcp" | "6", Some(from @ 0..), Some(to @ 0..)) => Self::Tcp(from, to),
            ("tcp" | "6", ..) => Self::Tcp(0, 65_535),
            _ => Self::NotTcp,
        }
    }

    /// The port, if the rule is for just one.
    pub(super) fn only_port(self) -> Option<u16> {
        match self {
            Self::Tcp(from, to) if from == to => from.try_into().ok(),
            _ => None,
        }
    }

    pub(super) fn is_only(self, port: u16) -> bool {
        self.only_port() == Some(port)
    }

    /// The rule in words, if it admits `port`.
    pub(super) fn admitting(self, port: u16) -> Option<String> {
        match self {
            Self::Everything => Some("an all-protocol rule".to_owned()),
            _ if self.is_only(port) => Some("a rule".to_owned()),
            Self::Tcp(from, to) if (from..=to).contains(&port.into()) => Some(format!("a rule for ports {from}-{to}")),
            _ => None,
        }
    }
}

/// `what` follows "found no", as in `security group sg-1 in AWS eu-west-1`.
pub(super) fn exactly_one<T>(mut found: Vec<T>, name: impl Fn(&T) -> String, what: &str) -> Result<T, Failure> {
    if found.len() > 1 {
        let names: Vec<_> = found.iter().map(name).collect();
        return Err(Failure::invalid(format!("found more than one {what}: {}", names.join(", ")))
            .with_hint("give the id of the one that is meant"));
    }
    found
        .pop()
        .ok_or_else(|| Failure::missing(format!("found no {what}")).with_hint("check the account and the region"))
}

/// Whether cluster-api-provider-aws made the thing that has these tags.
pub(super) fn is_capa_owned(tags: &Tags) -> bool {
    tags.iter().any(|(key, value)| key.starts_with("sigs.k8s.io/cluster-api-provider-aws/cluster/") && value == "owned")
}
