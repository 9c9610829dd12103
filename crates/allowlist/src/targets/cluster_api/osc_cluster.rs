//! cluster-api-provider-outscale 1.0 and later, whose list is `spec.network.allowFromIPRanges`.

use std::rc::Rc;

use async_trait::async_trait;
use kreach_cloud::outscale::Profile;
use kreach_net::Failure;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{ApiBalancer, Objects, Provider, SpecRanges, entries_at, extra, items, text};
use crate::clouds::{Cloud, Clouds, Login, Network, RuleScope, Selector};
use crate::observed::{Entry, Peer, Permanence};
use crate::targets::group::USUAL_PORT;

pub(super) struct OscCluster;

/// The load balancer's groups, where the spec lists groups instead of leaving them to the provider.
fn manual_groups(object: &Value) -> impl Iterator<Item = &Value> {
    let fronts = |group: &&Value| items(group, "/roles").iter().any(|role| role == "loadbalancer");
    items(object, "/spec/network/securityGroups").iter().filter(fronts)
}

/// What the provider adds to the group that it makes for the load balancer. It takes the first set with just that role.
fn additional_rules(object: &Value) -> &[Value] {
    let mut sets = items(object, "/spec/network/additionalSecurityRules").iter();
    sets.find(|set| set["roles"] == json!(["loadbalancer"])).map_or(&[], |set| items(set, "/rules"))
}

#[async_trait(?Send)]
impl Provider for OscCluster {
    async fn cloud(&self, object: &Value, objects: &Objects, clouds: &Clouds) -> Result<Rc<dyn Cloud>, Failure> {
        let Some(name) = text(object, "/spec/credentials/fromSecret") else {
            // `fromFile` is a path in the provider's pod, so only the profile's name carries over.
            let profile = text(object, "/spec/credentials/profile").map(str::to_owned);
            return clouds.open(&Login::Outscale { region: None, profile }).await;
        };
        let keys = objects.secret(text(object, "/metadata/namespace").unwrap_or_default(), name).await?;
        let mut profile = Profile::endpoint_from_env();
        profile.access_key = Some(keys.get("access_key")?.expose_secret().to_owned());
        profile.secret_key = Some(keys.get("secret_key")?.clone());
        profile.region = Some(keys.get("region")?.expose_secret().to_owned());
        Ok(Rc::new(clouds.outscale(&profile)?))
    }

    fn api_balancer(&self, object: &Value) -> Option<ApiBalancer> {
        let owner = items(object, "/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "Cluster");
        let cluster = owner.and_then(|owner| text(owner, "/name")).or(text(object, "/metadata/name"))?;
        let named = text(object, "/spec/network/loadBalancer/loadbalancername");
        let balancer = named.map_or_else(|| format!("{cluster}-k8s"), str::to_owned);
        let group = Selector::ids(manual_groups(object).filter_map(|group| text(group, "/resourceId")));
        let unmanaged = object["spec"]["network"]["useExisting"]["securityGroups"] == true;
        // The provider's rules are for 6443, whatever the listener's port is.
        let port = (!unmanaged).then_some(USUAL_PORT);
        Some(ApiBalancer { balancer, group, port, unmanaged })
    }

    async fn read(&self, object: &Value, port: u16, network: Option<&Network>) -> Result<SpecRanges, Failure> {
        let entries = entries_at(object, "/spec/network/allowFromIPRanges");
        let automatic = items(object, "/spec/network/securityGroups").is_empty();
        let mut extras = Vec::new();
        let (rules, why): (Vec<_>, _) = if automatic {
            (additional_rules(object).iter().collect(), "a rule in spec.network.additionalSecurityRules")
        } else {
            let rules = manual_groups(object).flat_map(|group| items(group, "/securityGroupRules"));
            (rules.collect(), "a rule in spec.network.securityGroups")
        };
        for rule in rules {
            let protocol = text(rule, "/ipProtocol").unwrap_or_default();
            let span = RuleScope::new(protocol, rule["fromPortRange"].as_i64(), rule["toPortRange"].as_i64());
            if span.is_only(port) && text(rule, "/flow").is_some_and(|flow| flow.eq_ignore_ascii_case("inbound")) {
                let sources =
                    entries_at(rule, "/ipRanges").into_iter().chain(text(rule, "/ipRange").map(Entry::listed));
                extras.extend(sources.map(|entry| extra(entry.peer, why, Permanence::Lasting)));
            }
        }
        if let Some(Network { cloud, id }) = network {
            for gateway in cloud.gateways(Some(id), &Selector::default()).await? {
                let why = format!("the provider admits the NAT gateway {}", gateway.id);
                let sources = gateway.addresses.into_iter().map(|address| Peer::Range(address.into()));
                extras.extend(sources.map(|source| extra(source, &why, Permanence::Supplied)));
            }
        }
        let authoritative = automatic || manual_groups(object).any(|group| group["authoritative"] == true);
        let mut warnings = vec!["an OscCluster's list also governs SSH (port 22) to its bastion".to_owned()];
        if !authoritative {
            warnings
                .push("the group is not `authoritative`, so a range that leaves the list stays admitted".to_owned());
        }
        let defaulted = automatic && entries.is_empty();
        Ok(SpecRanges { entries, defaulted, extras, authoritative, warnings, refuses_supplied_ranges: false })
    }

    fn patch(&self, _: &Value, _: u16, entries: &[Entry]) -> Value {
        json!({ "network": { "allowFromIPRanges": Vec::from_iter(entries.iter().map(|entry| &entry.handle)) } })
    }
}
