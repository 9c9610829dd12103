//! Both APIs of Elastic Load Balancing, for what moto's lack: short pages, listeners of every protocol, and PrivateLink.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use super::{ACCOUNT, Call, REGION, Service};
use crate::lock;
use crate::serve::{self, Response};

#[derive(Debug, Clone, Default)]
pub struct Balancer {
    pub name: &'static str,
    pub classic: bool,
    pub groups: Vec<&'static str>,
    /// Each with its protocol.
    pub listeners: Vec<(&'static str, u16)>,
    pub exempts_private_link: bool,
    /// Otherwise one of the second API is dual-stack.
    pub ipv4_only: bool,
}

impl Balancer {
    fn arn(&self) -> String {
        format!("arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:loadbalancer/net/{}/1", self.name)
    }

    fn xml(&self) -> String {
        let own = if self.classic {
            let listeners = self.listeners.iter().map(|(protocol, port)| {
                element("Listener", element("Protocol", protocol) + &element("LoadBalancerPort", port))
            });
            element("VPCId", "vpc-1") + &list("ListenerDescriptions", listeners)
        } else {
            let enforced = if self.exempts_private_link { "off" } else { "on" };
            element("VpcId", "vpc-1")
                + &element("LoadBalancerArn", self.arn())
                + &element("IpAddressType", if self.ipv4_only { "ipv4" } else { "dualstack" })
                + &element("EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic", enforced)
        };
        own + &element("LoadBalancerName", self.name)
            + &element("Scheme", "internet-facing")
            + &list("SecurityGroups", self.groups.iter())
    }
}

/// Balancers in `vpc-1`. A page holds one balancer or listener.
#[derive(Default)]
pub struct Balancers(Mutex<Vec<Balancer>>);

impl Balancers {
    pub fn add(&self, balancer: Balancer) {
        lock(&self.0).push(balancer);
    }

    fn describe(&self, call: &Call, action: &str) -> Option<Response> {
        let classic = call.parameter("Version")? == "2012-06-01";
        let name = call.parameter(if classic { "LoadBalancerNames.member.1" } else { "Names.member.1" });
        if !classic && name.as_ref().is_some_and(|name| name.starts_with("internal-")) {
            return Some(call.error(400, "ValidationError", "The name cannot begin with 'internal-'"));
        }
        let arn = call.parameter("LoadBalancerArn");
        let mut found = lock(&self.0).clone();
        found.retain(|balancer| {
            balancer.classic == classic
                && name.as_ref().is_none_or(|name| name == balancer.name)
                && arn.as_ref().is_none_or(|arn| *arn == balancer.arn())
        });
        if found.is_empty() && name.or(arn).is_some() {
            return Some(call.error(400, "LoadBalancerNotFound", "There is no such load balancer"));
        }
        let listener = |(protocol, port): &(&str, u16)| element("Protocol", protocol) + &element("Port", port);
        let (field, items): (_, Vec<_>) = match (action, classic) {
            ("DescribeListeners", false) => ("Listeners", found.first()?.listeners.iter().map(listener).collect()),
            ("DescribeLoadBalancers", false) => ("LoadBalancers", found.iter().map(Balancer::xml).collect()),
            ("DescribeLoadBalancers", true) => ("LoadBalancerDescriptions", found.iter().map(Balancer::xml).collect()),
            _ => return None,
        };
        let at = call.parameter("Marker").map_or(Some(0), |marker| marker.strip_prefix("page+/=")?.parse().ok())?;
        let next = match classic {
            _ if at + 1 < items.len() => element("NextMarker", format!("page+/={}", at + 1)),
            true => element("NextMarker", ""),
            false => String::new(),
        };
        let result = element(&format!("{action}Result"), list(field, items.get(at).into_iter()) + &next);
        Some(serve::reply(200, "text/xml", element(&format!("{action}Response"), result)))
    }
}

fn element(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

fn list(name: &str, items: impl Iterator<Item = impl std::fmt::Display>) -> String {
    element(name, items.map(|item| element("member", item)).collect::<String>())
}

impl Service for Balancers {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move { self.describe(call, &call.action().filter(|_| call.service == "elasticloadbalancing")?) })
    }
}
