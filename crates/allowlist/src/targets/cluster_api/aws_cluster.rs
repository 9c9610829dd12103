//! cluster-api-provider-aws, whose list is `spec.controlPlaneLoadBalancer.ingressRules`.

use std::rc::Rc;

use async_trait::async_trait;
use ipnet::IpNet;
use kreach_net::Failure;
use serde_json::{Value, json};

use super::{ApiBalancer, Objects, Provider, SpecRanges, aws_identity, entries_at, extra, items, text};
use crate::clouds::{Cloud, Clouds, Network, RuleScope, Selector};
use crate::observed::{Entry, Peer, Permanence, SideDoor};
use crate::targets::group::USUAL_PORT;

const RULES: &str = "/spec/controlPlaneLoadBalancer/ingressRules";
const SECONDARY_RULES: &str = "/spec/secondaryControlPlaneLoadBalancer/ingressRules";
const NAT_ADDRESSES: &str = "/status/networkStatus/natGatewaysIPs";

pub(super) struct AwsCluster;

#[async_trait(?Send)]
impl Provider for AwsCluster {
    async fn cloud(&self, object: &Value, objects: &Objects, clouds: &Clouds) -> Result<Rc<dyn Cloud>, Failure> {
        Ok(Rc::new(aws_identity::caller_for(object, objects, clouds).await?))
    }

    fn api_balancer(&self, object: &Value) -> Option<ApiBalancer> {
        let balancer = text(object, "/status/networkStatus/apiServerElb/name")
            .or(text(object, "/spec/controlPlaneLoadBalancer/name"))?;
        let brought = text(object, "/spec/network/securityGroupOverrides/apiserver-lb");
        let group = Selector::ids(brought.or(text(object, "/status/networkStatus/securityGroups/apiserver-lb/id")));
        let external = !object["metadata"]["annotations"]["cluster.x-k8s.io/managed-by"].is_null();
        let port = object["spec"]["controlPlaneEndpoint"]["port"].as_u64().and_then(|port| port.try_into().ok());
        Some(ApiBalancer {
            balancer: balancer.to_owned(),
            group,
            port: Some(port.filter(|port| *port != 0).unwrap_or(USUAL_PORT)),
            unmanaged: external || brought.is_some(),
        })
    }

    async fn read(&self, object: &Value, port: u16, _: Option<&Network>) -> Result<SpecRanges, Failure> {
        let rules = items(object, RULES);
        let secondary = items(object, SECONDARY_RULES);
        let mut extras = node_rules(object);
        for rule in secondary.iter().filter(|rule| is_for(rule, port)) {
            let why = "a rule in spec.secondaryControlPlaneLoadBalancer, which shares the group";
            extras.extend(entries_of(rule).into_iter().map(|entry| extra(entry.peer, why, Permanence::Lasting)));
        }
        Ok(SpecRanges {
            entries: rules.iter().filter(|rule| is_for(rule, port)).flat_map(entries_of).collect(),
            defaulted: rules.is_empty() && secondary.is_empty(),
            extras,
            authoritative: true,
            refuses_supplied_ranges: true,
            warnings: Vec::new(),
        })
    }

    fn patch(&self, object: &Value, port: u16, entries: &[Entry]) -> Value {
        let mut rules = items(object, RULES).to_vec();
        let listed: Vec<_> = rules.iter().filter(|rule| is_for(rule, port)).flat_map(entries_of).collect();
        rules.retain_mut(|rule| !is_for(rule, port) || keep_only(rule, entries));
        let new = entries.iter().filter(|entry| listed.iter().all(|old| old.peer != entry.peer));
        rules.extend(new.filter_map(|entry| entry.peer.range()).map(|range| rule_for(range, port)));
        json!({ "controlPlaneLoadBalancer": { "ingressRules": rules } })
    }
}

/// Whether a rule lists ranges for just this port. `natGatewaysIPsSource` makes the provider ignore a rule's ranges.
fn is_for(rule: &Value, port: u16) -> bool {
    let span =
        RuleScope::new(text(rule, "/protocol").unwrap_or_default(), rule["fromPort"].as_i64(), rule["toPort"].as_i64());
    span.is_only(port) && rule["natGatewaysIPsSource"] != true
}

fn entries_of(rule: &Value) -> Vec<Entry> {
    let description = text(rule, "/description").map(str::to_owned);
    let entries = entries_at(rule, "/cidrBlocks").into_iter().chain(entries_at(rule, "/ipv6CidrBlocks"));
    entries.map(|entry| Entry { description: description.clone(), ..entry }).collect()
}

/// Drops the ranges that are not in `entries`, and says whether the rule still admits anyone.
fn keep_only(rule: &mut Value, entries: &[Entry]) -> bool {
    const RANGES: [&str; 2] = ["cidrBlocks", "ipv6CidrBlocks"];
    let stays = |text: &str| entries.iter().any(|entry| entry.peer == Entry::listed(text).peer);
    for key in RANGES {
        if let Some(ranges) = rule.get_mut(key).and_then(Value::as_array_mut) {
            ranges.retain(|range| range.as_str().is_none_or(stays));
        }
    }
    let mut sources = RANGES.into_iter().chain(["sourceSecurityGroupIds", "sourceSecurityGroupRoles"]);
    sources.any(|key| rule[key].as_array().is_some_and(|list| !list.is_empty()))
}

/// The provider revokes and remakes a rule whose description differs, so these are the words of its own rules: a range
/// that passes between its default and the list is then never touched.
fn rule_for(range: IpNet, port: u16) -> Value {
    let (key, description) = if range.addr().is_ipv4() {
        ("cidrBlocks", "Kubernetes API")
    } else {
        ("ipv6CidrBlocks", "Kubernetes API IPv6")
    };
    json!({ "description": description, "protocol": "tcp", "fromPort": port, "toPort": port, key: [range] })
}

/// What the provider admits for the nodes, whatever the list says.
fn node_rules(object: &Value) -> Vec<SideDoor> {
    let supplied = |entry: Entry, why| extra(entry.peer, why, Permanence::Supplied);
    if text(object, "/spec/controlPlaneLoadBalancer/scheme") == Some("internal") {
        let vpc = text(object, "/spec/network/vpc/cidrBlock").map(Entry::listed);
        return Vec::from_iter(vpc.map(|entry| supplied(entry, "the provider admits the VPC")));
    }
    let addresses = entries_at(object, NAT_ADDRESSES);
    if addresses.is_empty() {
        let why = "the provider admits everyone while status.networkStatus.natGatewaysIPs is empty";
        return vec![extra(Peer::Range(IpNet::default()), why, Permanence::Uncertain)];
    }
    addresses.into_iter().map(|entry| supplied(entry, "the provider admits the NAT gateway that it knows")).collect()
}
