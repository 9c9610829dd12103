//! The instances, as EC2 and Session Manager list them. EC2 gives one to a page, so that a client that ignores paging
//! misses its bastion.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::aws::Call;
use crate::serve::{self, Response};

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    pub tags: BTreeMap<String, String>,
    pub state: &'static str,
    pub launched: Timestamp,
    /// Whether its agent has reached Session Manager.
    pub connected: bool,
}

impl Instance {
    /// Running for a day, and connected.
    pub fn new(id: &str, name: &str) -> Self {
        let tags = [("Name".to_owned(), name.to_owned())].into();
        let launched = Timestamp::now() - SignedDuration::from_hours(24);
        Self { id: id.to_owned(), tags, state: "running", launched, connected: true }
    }

    /// Every instance is at this address, in this VPC.
    pub const ADDRESS: &str = "10.0.0.5";
    pub const VPC: &str = "vpc-0123";

    fn matches(&self, filter: &str, value: &String) -> bool {
        match filter {
            "instance-id" => self.id == *value,
            "instance-state-name" => self.state == value,
            "tag-key" => self.tags.contains_key(value),
            _ => filter.strip_prefix("tag:").and_then(|key| self.tags.get(key)) == Some(value),
        }
    }
}

pub(super) fn describe(instances: &[Instance], call: &Call) -> Response {
    let filters: Vec<(String, Vec<String>)> = (1..)
        .map_while(|n| {
            let values = (1..).map_while(|m| call.parameter(&format!("Filter.{n}.Value.{m}")));
            Some((call.parameter(&format!("Filter.{n}.Name"))?, values.collect()))
        })
        .collect();
    let matches = |instance: &&Instance| {
        filters.iter().all(|(name, values)| values.iter().any(|value| instance.matches(name, value)))
    };
    let page: usize = call.parameter("NextToken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let item = instances.get(page).filter(matches).map(|Instance { id, state, launched, .. }| {
        format!(
            "<item><reservationId>r-{page}</reservationId><instancesSet><item><instanceId>{id}</instanceId>\
             <instanceState><code>16</code><name>{state}</name></instanceState><launchTime>{launched:.3}</launchTime>\
             <privateIpAddress>{}</privateIpAddress><vpcId>{}</vpcId></item></instancesSet></item>",
            Instance::ADDRESS,
            Instance::VPC
        )
    });
    let next = (page + 1 < instances.len()).then(|| format!("<nextToken>{}</nextToken>", page + 1));
    let body = format!(
        "<DescribeInstancesResponse xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">\
         <reservationSet>{}</reservationSet>{}</DescribeInstancesResponse>",
        item.unwrap_or_default(),
        next.unwrap_or_default()
    );
    serve::reply(200, "text/xml", body)
}

/// StartInstances. One that is stopping refuses once, and has stopped by the next call.
pub(super) fn start(instances: &mut [Instance], call: &Call) -> Response {
    let id = call.parameter("InstanceId.1").unwrap_or_default();
    let Some(instance) = instances.iter_mut().find(|instance| instance.id == id) else {
        return call.error(400, "InvalidInstanceID.NotFound", &format!("The instance ID '{id}' does not exist"));
    };
    if instance.state == "stopping" {
        instance.state = "stopped";
        return call.error(
            400,
            "IncorrectInstanceState",
            "The instance is not in a state from which it can be started.",
        );
    }
    *instance = Instance { state: "running", launched: Timestamp::now(), ..instance.clone() };
    let item = format!("<item><instanceId>{id}</instanceId><currentState><name>pending</name></currentState></item>");
    serve::reply(
        200,
        "text/xml",
        format!("<StartInstancesResponse><instancesSet>{item}</instancesSet></StartInstancesResponse>"),
    )
}

/// DescribeInstanceInformation, for its `InstanceIds` filter.
pub(super) fn describe_agents(instances: &[Instance], call: &Call) -> Response {
    let input = call.json();
    if input["MaxResults"].as_u64().is_some_and(|most| !(5..=50).contains(&most)) {
        return call.error(400, "ValidationException", "MaxResults must be from 5 to 50.");
    }
    let is_asked = |id: &str| input["Filters"][0]["Values"].as_array().is_none_or(|ids| ids.contains(&json!(id)));
    let agents = instances.iter().filter(|instance| is_asked(&instance.id)).map(|instance| {
        json!({ "InstanceId": instance.id, "PingStatus": if instance.connected { "Online" } else { "ConnectionLost" } })
    });
    serve::json(200, &json!({ "InstanceInformationList": agents.collect::<Vec<_>>() }))
}
