//! The detail of a merged entry: enough to say what has changed since, and to carry on past a change that need not
//! stop anyone.

use kreach_cluster::config::ClusterSpec;
use kreach_cluster::digest::digest;
use kreach_values::Value;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Approval {
    outline: Vec<String>,
    /// A digest of the keys that say which cluster is meant, and how to get there.
    core: String,
    /// A digest of each destination and forward.
    destinations: Vec<String>,
}

impl Approval {
    pub(super) fn of(spec: &ClusterSpec) -> Self {
        let destinations = spec.destinations.iter().map(|it| &it.value).chain(spec.forwards.values());
        let destinations = destinations.map(|value| digest(json!(value))).collect();
        Self { outline: spec.outline(), core: core_digest(spec), destinations }
    }

    /// If only `env`, `destinations` and `forwards` have changed, takes out what is new in them and returns true.
    pub(super) fn narrow(&self, spec: &mut ClusterSpec) -> bool {
        if core_digest(spec) != self.core {
            return false;
        }
        let is_approved = |value: &Value| self.destinations.contains(&digest(json!(value)));
        spec.env.clear();
        spec.destinations.retain(|destination| is_approved(&destination.value));
        spec.forwards.retain(|_, target| is_approved(target));
        true
    }

    /// Lines that start with `-` or `+`.
    pub(super) fn difference(&self, spec: &ClusterSpec) -> Vec<String> {
        let now = spec.outline();
        let gone = self.outline.iter().filter(|line| !now.contains(line)).map(|line| format!("- {line}"));
        gone.chain(now.iter().filter(|line| !self.outline.contains(line)).map(|line| format!("+ {line}"))).collect()
    }
}

fn core_digest(spec: &ClusterSpec) -> String {
    let mut core = spec.clone();
    core.env.clear();
    core.destinations.clear();
    core.forwards.clear();
    core.digest()
}
