//! The `ssm` hop: Session Manager port forwarding, with no AWS CLI or plugin.
//!
//! The layers are a WebSocket, then sequenced and acknowledged [`message`]s, then [`smux`], then each stream's bytes.
//! Wire facts come from amazon-ssm-agent (`agent/session`) and session-manager-plugin (`src/message`).

pub(super) mod bastion;
mod channel;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod handshake;
mod lag;
mod lease;
mod link;
mod message;
mod reliable;
mod smux;
mod socket;
mod start;
mod streams;

use std::collections::BTreeMap;

use kreach_values::Value;
use kreach_values::spec::{Problem, nullable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hop, HopContext, Place, ViaForm, ViaUrl};
use crate::Connect;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct SsmSpec {
    /// The bastion's instance id.
    instance: Option<Value>,
    /// In place of `instance`: tags that it has, all of them. Of several, the longest running one that is connected is
    /// used.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    tags: BTreeMap<String, Value>,
    /// In place of `instance`: with `true`, any node of the `eks` cluster whose agent is connected.
    nodes: Option<bool>,
    /// In place of `instance`: a task of an ECS service that has ECS Exec turned on.
    ecs: Option<EcsSpec>,
    /// With `true`, start the bastion if it is stopped, and wait for it. Only with `instance` or `tags`.
    wake: Option<bool>,
    /// A `Port` session document of your own, in place of AWS's. It takes `host` and `portNumber`, or fixes both.
    document: Option<Value>,
    /// The bastion's region. Without it: the cluster's.
    region: Option<Value>,
    /// The AWS profile to call it with. Without it: the cluster's.
    profile: Option<Value>,
    /// A role to assume for that. Without it: the cluster's.
    role_arn: Option<Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EcsSpec {
    /// The ECS cluster's name or ARN.
    cluster: Value,
    /// The service's name.
    service: Value,
}

/// The name in EKS of the cluster that a route leads to. Its source offers this as an extension of the context.
pub struct EksName(pub Value);

impl Hop for SsmSpec {
    fn label(&self) -> String {
        let tags = self.tags.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.literal()?)));
        let instance = self.instance.as_ref().and_then(Value::literal).map(str::to_owned);
        let kind = (self.nodes == Some(true)).then_some("nodes").or(self.ecs.as_ref().map(|_| "ecs"));
        ["ssm"].into_iter().chain(kind).map(str::to_owned).chain(instance).chain(tags).collect::<Vec<_>>().join(" ")
    }

    fn check(&self, _: &Place<'_>) -> Result<(), Problem> {
        let is_one_machine = [self.instance.is_some(), !self.tags.is_empty()];
        let is_any_of_several = [self.nodes == Some(true), self.ecs.is_some()];
        if is_one_machine.iter().chain(&is_any_of_several).filter(|is_given| **is_given).count() != 1 {
            let hint = "give either `instance` or `tags`, or else `nodes` or `ecs`";
            return Err(Problem::new("`ssm` needs one way to find its bastion", hint));
        }
        if self.wake == Some(true) && is_any_of_several.contains(&true) {
            return Err(Problem::new("`wake` cannot start a node or a task", "remove it"));
        }
        self.instance.iter().try_for_each(|id| id.check(bastion::checked_id))
    }

    fn ends_on_a_machine(&self) -> bool {
        true
    }

    fn values(&self) -> Vec<&Value> {
        let keys = [&self.instance, &self.document, &self.region, &self.profile, &self.role_arn];
        let ecs = self.ecs.iter().flat_map(|ecs| [&ecs.cluster, &ecs.service]);
        keys.into_iter().flatten().chain(self.tags.values()).chain(ecs).collect()
    }

    fn via_form() -> Option<ViaForm<Self>> {
        let parse = |url: ViaUrl<'_>| match url.rest {
            "nodes" => Ok(Self { nodes: Some(true), ..Self::default() }),
            id => Ok(Self { instance: Some(id.into()), ..Self::default() }),
        };
        Some(ViaForm { schemes: &["ssm"], usage: &["ssm://INSTANCE", "ssm://nodes"], parse })
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(start::Ssm::new(self.clone(), hop))
    }
}
