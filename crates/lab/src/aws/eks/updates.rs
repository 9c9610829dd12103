//! UpdateClusterConfig, DescribeUpdate and tags. An update takes effect only when it ends, and the cluster shows ACTIVE
//! all the while, as the real one can.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{Eks, cluster_arn};
use crate::aws::Call;
use crate::lock;
use crate::serve::{self, Response};

/// October 2024, since when new IPv6 clusters have had dual-stack endpoints.
const DUAL_STACK_SINCE: f64 = 1_727_740_800.0;
const MODES: [&str; 3] = ["CONFIG_MAP", "API_AND_CONFIG_MAP", "API"];

/// What a test may arrange, and what the stand-in remembers.
#[derive(Default)]
pub struct Updates {
    /// Refuses this many updates as if someone else's were running.
    pub busy: u32,
    /// Ends the next update as Failed.
    pub fail_next: bool,
    /// Has someone else make the next change just before it is asked for.
    pub overtake_next: bool,
    /// Keeps updates in progress.
    pub stalled: bool,
    /// The body of every update that was started.
    pub accepted: Vec<Value>,
    started: HashMap<String, Update>,
}

struct Update {
    cluster: String,
    input: Value,
    status: &'static str,
}

pub(super) type Refusal = (u16, &'static str, String);

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    (400, "InvalidParameterException", message.into())
}

/// The calls on tags have errors of their own.
pub(super) fn untaggable() -> Refusal {
    (404, "NotFoundException", "The resource could not be found.".to_owned())
}

impl Eks {
    pub(super) fn change(&self, call: &Call) -> Option<Response> {
        let segments = call.segments();
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        let (action, name) = match (&*call.service, call.request.method().as_str(), &segments[..]) {
            ("eks", "POST", ["clusters", name, "update-config"]) => ("UpdateClusterConfig", *name),
            ("eks", "GET", ["clusters", name, "updates", _]) => ("DescribeUpdate", *name),
            ("eks", "POST", ["tags", arn]) => ("TagResource", arn.strip_prefix(&cluster_arn(""))?),
            ("eks", "DELETE", ["tags", arn]) => ("UntagResource", arn.strip_prefix(&cluster_arn(""))?),
            _ => return None,
        };
        if let Some(refusal) = call.authorize(action, &cluster_arn(name)) {
            return Some(refusal);
        }
        let mut clusters = lock(&self.clusters);
        let mut updates = lock(&self.updates);
        let outcome = match (clusters.get_mut(name), action) {
            (None, "TagResource" | "UntagResource") => Err(untaggable()),
            (None, _) => Err((404, "ResourceNotFoundException", format!("No cluster found for name: {name}."))),
            (Some(cluster), "UpdateClusterConfig") => updates.start(name, cluster, call.json()),
            (Some(cluster), "DescribeUpdate") => updates.finish(name, cluster).describe(segments[3]),
            (Some(cluster), _) => retag(cluster, call),
        };
        Some(match outcome {
            Ok(body) => serve::json(200, &body),
            Err((status, code, message)) => call.error(status, code, &message),
        })
    }
}

impl Updates {
    fn start(&mut self, name: &str, cluster: &mut Value, input: Value) -> Result<Value, Refusal> {
        let token = &input["clientRequestToken"];
        let repeated =
            self.started.iter().find(|(_, old)| token.is_string() && old.input["clientRequestToken"] == *token);
        if let Some((id, _)) = repeated {
            return self.describe(id);
        }
        let running = self.started.values().any(|update| update.cluster == name && update.status == "InProgress");
        if running || self.busy > 0 {
            self.busy = self.busy.saturating_sub(1);
            self.finish(name, cluster);
            return Err((409, "ResourceInUseException", format!("Cannot update because cluster {name} has an update")));
        }
        if std::mem::take(&mut self.overtake_next) {
            *cluster = updated(cluster, &input);
        }
        check(cluster, &input)?;
        let id = uuid::Uuid::new_v4().to_string();
        self.accepted.push(input.clone());
        self.started.insert(id.clone(), Update { cluster: name.to_owned(), input, status: "InProgress" });
        self.describe(&id)
    }

    /// An update lasts until somebody asks about it or runs into it, so no test waits on a clock.
    fn finish(&mut self, name: &str, cluster: &mut Value) -> &Self {
        let running = self.started.values_mut().find(|update| update.cluster == name && update.status == "InProgress");
        match running.filter(|_| !self.stalled) {
            Some(update) if std::mem::take(&mut self.fail_next) => update.status = "Failed",
            Some(update) => (*cluster, update.status) = (updated(cluster, &update.input), "Successful"),
            None => {}
        }
        self
    }

    fn describe(&self, id: &str) -> Result<Value, Refusal> {
        let update = self.started.get(id).ok_or((404, "ResourceNotFoundException", format!("No update {id}")))?;
        let kind = if update.input["accessConfig"].is_null() { "EndpointAccessUpdate" } else { "AccessConfigUpdate" };
        let error = json!({ "errorCode": "Unknown", "errorMessage": "The update could not be completed" });
        let errors = (update.status == "Failed").then_some([error]);
        Ok(json!({ "update": { "id": id, "status": update.status, "type": kind, "params": [], "errors": errors } }))
    }
}

fn updated(cluster: &Value, input: &Value) -> Value {
    let mut cluster = cluster.clone();
    for section in ["resourcesVpcConfig", "accessConfig"] {
        for (key, value) in input[section].as_object().into_iter().flatten() {
            cluster[section][key] = value.clone();
        }
    }
    cluster
}

fn check(cluster: &Value, input: &Value) -> Result<(), Refusal> {
    if input["resourcesVpcConfig"].is_null() == input["accessConfig"].is_null() {
        return Err(invalid("Only one type of update can be allowed."));
    }
    let sorted = |mut cluster: Value| {
        if let Some(cidrs) = cluster["resourcesVpcConfig"]["publicAccessCidrs"].as_array_mut() {
            cidrs.sort_by_key(Value::to_string);
        }
        cluster
    };
    if sorted(updated(cluster, input)) == sorted(cluster.clone()) {
        return Err(invalid("Cluster is already at the desired configuration"));
    }
    if input["accessConfig"].is_object() {
        let rank = |of: &Value| MODES.iter().position(|mode| of["accessConfig"]["authenticationMode"] == *mode);
        if rank(input).is_none() || rank(input) != rank(cluster).map(|rank| rank + 1) {
            return Err(invalid("Unsupported authentication mode update"));
        }
    }
    let Some(cidrs) = input["resourcesVpcConfig"]["publicAccessCidrs"].as_array() else { return Ok(()) };
    if !(1..=40).contains(&cidrs.len()) {
        return Err(invalid("publicAccessCidrs takes 1 to 40 CIDRs"));
    }
    let dual_stack = cluster["kubernetesNetworkConfig"]["ipFamily"] == "ipv6"
        && cluster["createdAt"].as_f64().is_none_or(|created| created >= DUAL_STACK_SINCE);
    let allowed = |cidr: &str| match cidr.split_once('/').map(|(address, _)| address.parse::<Ipv4Addr>()) {
        Some(Ok(ip)) => !(ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_documentation()),
        Some(Err(_)) => dual_stack && cidr.contains(':'),
        None => false,
    };
    match cidrs.iter().find(|cidr| !cidr.as_str().is_some_and(allowed)) {
        Some(cidr) => Err(invalid(format!("The following CIDRs are not allowed in publicAccessCidrs: [{cidr}]"))),
        None => Ok(()),
    }
}

pub(super) fn retag(cluster: &mut Value, call: &Call) -> Result<Value, Refusal> {
    let mut tags = cluster["tags"].as_object().cloned().unwrap_or_default();
    tags.extend(call.json()["tags"].as_object().cloned().unwrap_or_default());
    for (_, key) in crate::aws::sigv4::query_pairs(&call.request).iter().filter(|(name, _)| name == "tagKeys") {
        tags.remove(key);
    }
    let fits =
        |text: &str, most| text.len() <= most && text.chars().all(|c| c.is_alphanumeric() || " +-=._:/@".contains(c));
    let valid = |(key, value): (&String, &Value)| fits(key, 128) && value.as_str().is_some_and(|text| fits(text, 256));
    if tags.len() > 50 || !tags.iter().all(valid) {
        return Err((400, "BadRequestException", "Too many tags, or an invalid one".to_owned()));
    }
    cluster["tags"] = tags.into();
    Ok(json!({}))
}
