//! DescribeNatGateways, for what moto's lacks: several addresses, their statuses, pending gateways and pages.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use super::{Call, Service};
use crate::lock;
use crate::serve::{self, Response};

#[derive(Debug, Clone)]
pub struct NatGateway {
    pub vpc: String,
    pub state: &'static str,
    /// Each public address with its status. A gateway that has none is private.
    pub addresses: Vec<(&'static str, &'static str)>,
    /// The value of its `Name` tag.
    pub name: &'static str,
    /// A regional gateway that adds addresses by itself.
    pub auto_scaling: bool,
}

impl NatGateway {
    pub fn available(vpc: &str, address: &'static str) -> Self {
        let addresses = vec![(address, "succeeded")];
        Self { vpc: vpc.to_owned(), state: "available", addresses, name: "", auto_scaling: false }
    }

    fn xml(&self, id: &str) -> String {
        let Self { vpc, state, addresses, .. } = self;
        let kind = if addresses.is_empty() && *state != "pending" { "private" } else { "public" };
        let mode = match self.auto_scaling {
            true => "<availabilityMode>regional</availabilityMode><autoScalingIps>enabled</autoScalingIps>",
            false => "<availabilityMode>zonal</availabilityMode>",
        };
        let item =
            |(ip, status): &(&str, &str)| format!("<item><publicIp>{ip}</publicIp><status>{status}</status></item>");
        format!(
            "<item><natGatewayId>{id}</natGatewayId><vpcId>{vpc}</vpcId><state>{state}</state>{mode}\
             <connectivityType>{kind}</connectivityType><natGatewayAddressSet>{}</natGatewayAddressSet></item>",
            addresses.iter().map(item).collect::<String>()
        )
    }
}

/// Gateways by id. Each page looks at one gateway, so that some pages are empty, as EC2's can be.
#[derive(Default)]
pub struct NatGateways(Mutex<BTreeMap<String, NatGateway>>);

impl NatGateways {
    pub fn put(&self, id: &str, gateway: NatGateway) {
        lock(&self.0).insert(id.to_owned(), gateway);
    }

    fn describe(&self, call: &Call) -> Response {
        let at: usize = call.parameter("NextToken").and_then(|token| token.parse().ok()).unwrap_or(0);
        let gateways = lock(&self.0);
        let mut page = gateways.iter().nth(at);
        for (n, name) in (1..).map_while(|n| Some((n, call.parameter(&format!("Filter.{n}.Name"))?))) {
            let field: fn(&str, &NatGateway) -> String = match &*name {
                "nat-gateway-id" => |id, _| id.to_owned(),
                "vpc-id" => |_, gateway| gateway.vpc.clone(),
                "tag:Name" => |_, gateway| gateway.name.to_owned(),
                _ => return call.error(400, "InvalidParameter", &format!("The filter '{name}' is invalid")),
            };
            let mut values = (1..).map_while(|m| call.parameter(&format!("Filter.{n}.Value.{m}")));
            page = page.filter(|(id, gateway)| values.any(|value| value == field(id, gateway)));
        }
        let items = page.map(|(id, gateway)| gateway.xml(id)).unwrap_or_default();
        let next = if at + 1 < gateways.len() { format!("<nextToken>{}</nextToken>", at + 1) } else { String::new() };
        let body = format!("<natGatewaySet>{items}</natGatewaySet>{next}");
        serve::reply(200, "text/xml", format!("<DescribeNatGatewaysResponse>{body}</DescribeNatGatewaysResponse>"))
    }
}

impl Service for NatGateways {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move { (call.action()? == "DescribeNatGateways").then(|| self.describe(call)) })
    }
}
