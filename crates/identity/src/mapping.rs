//! The IAMIdentityMapping resource. It accepts both public schemas: coveo's (`rolearn`, `userarn`) and
//! aws-iam-authenticator's (`arn`).

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kreach_aws_auth::principal::Key;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Access, Principal};

/// Set to "true" on a mapping, it does for one change of that mapping what `--force` does. One that comes with its
/// mapping only allows a takeover.
pub(super) const FORCE_ANNOTATION: &str = "kreach.dev/force";
/// Set to "true" on a mapping, it lets the mapping take its entry from another owner. The guards still apply.
pub(super) const TAKE_OVER_ANNOTATION: &str = "kreach.dev/take-over";
pub(super) const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_GROUPS: usize = 256;

/// Maps one IAM principal to a Kubernetes user. Give exactly one of arn, rolearn and userarn.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(
    group = "iamauthenticator.k8s.aws",
    version = "v1alpha1",
    kind = "IAMIdentityMapping",
    plural = "iamidentitymappings",
    category = "kreach",
    status = "MappingStatus",
    doc = "Lets an IAM principal log in to the cluster.",
    printcolumn = r#"{"name":"ARN","type":"string","jsonPath":".status.canonicalARN"}"#,
    printcolumn = r#"{"name":"Username","type":"string","jsonPath":".spec.username"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[0].reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub(super) struct MappingSpec {
    /// A role or a user. A role may be given with its path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arn: Option<String>,
    /// Another name for arn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolearn: Option<String>,
    /// Another name for arn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub userarn: Option<String>,
    /// The Kubernetes user. It may hold placeholders such as {{SessionName}}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The Kubernetes groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    /// EKS access policies. They need access entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_policies: Option<Vec<AccessPolicy>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(super) struct AccessPolicy {
    /// A name such as AmazonEKSViewPolicy, or the policy's ARN.
    pub policy: String,
    /// Where it applies; a name may end in `*`. Leave it out for the whole cluster.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
}

/// A list whose items are all commented out is null, and must not come to mean the whole cluster.
fn null_as_empty<'de, D: Deserializer<'de>>(list: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(Option::deserialize(list)?.unwrap_or_default()))
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(super) struct MappingStatus {
    /// The principal, in the form that logins are matched by.
    #[serde(rename = "canonicalARN", skip_serializing_if = "Option::is_none")]
    pub canonical_arn: Option<String>,
    /// The last generation that was in effect.
    #[serde(rename = "appliedGeneration", skip_serializing_if = "Option::is_none")]
    pub applied_generation: Option<i64>,
    /// Ready is True while the mapping is in effect.
    #[serde(default)]
    #[schemars(schema_with = "kreach_operator::conditions_schema")]
    pub conditions: Vec<Condition>,
}

/// One mapping, from a file or from the cluster.
#[derive(Debug, Clone, Default)]
pub struct Mapping {
    /// What messages call it.
    pub name: String,
    pub(super) spec: MappingSpec,
    /// This and `take_over` are for an annotation that was just put on, and so is meant for this change.
    pub(super) force: bool,
    pub(super) take_over: bool,
    /// Set if the mapping has a force or take-over annotation of unknown age, as one in a file does. Such an annotation
    /// overrides no guard. It allows a takeover only until the mapping first takes effect, which the ledger records
    /// under this name.
    pub(super) standing_annotation: Option<String>,
    pub(super) paused: bool,
    /// The principal that it was last in effect for, if its ARN has been edited since.
    pub(super) previous: Option<Key>,
    /// Last applied by coveo's operator: it may be adopted, but may not change anyone's access.
    pub(super) inherited: bool,
    /// This exact spec was in effect before, so any difference from it is drift.
    pub(super) was_applied: bool,
}

impl MappingSpec {
    pub(super) fn granting(arn: &str, access: &Access) -> Self {
        let policies = access.policies.iter().map(|(policy, namespaces)| AccessPolicy {
            policy: policy.clone(),
            namespaces: (!namespaces.is_empty()).then(|| namespaces.iter().cloned().collect()),
        });
        Self {
            arn: Some(arn.to_owned()),
            username: Some(access.username.clone()).filter(|name| !name.is_empty()),
            groups: Some(access.groups.clone()).filter(|groups| !groups.is_empty()),
            access_policies: (!access.policies.is_empty()).then(|| policies.collect()),
            ..Self::default()
        }
    }

    pub(super) fn principal(&self) -> Result<Principal, String> {
        let given = [&self.arn, &self.rolearn, &self.userarn].into_iter().flatten().map(|arn| arn.trim());
        match given.filter(|arn| !arn.is_empty()).collect::<Vec<_>>()[..] {
            [arn] => arn.parse(),
            _ => Err("give exactly one of `arn`, `rolearn` and `userarn`".to_owned()),
        }
    }

    pub(super) fn access(&self) -> Result<Access, String> {
        let username = self.username.clone().unwrap_or_default();
        let groups = self.groups.clone().unwrap_or_default();
        if groups.len() > MAX_GROUPS {
            return Err(format!("a mapping has at most {MAX_GROUPS} groups"));
        }
        for name in groups.iter().chain([&username]) {
            if name.len() > MAX_NAME_BYTES {
                return Err(format!("a username or group has at most {MAX_NAME_BYTES} bytes"));
            } else if name.contains(char::is_control) {
                return Err(format!("{name:?} holds a line break or another control character"));
            }
        }
        let mut policies = BTreeMap::new();
        for AccessPolicy { policy, namespaces } in self.access_policies.iter().flatten() {
            let name = policy_name(policy);
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return Err(format!("{policy:?} is not an EKS access policy, such as AmazonEKSViewPolicy"));
            } else if namespaces.as_ref().is_some_and(Vec::is_empty) {
                return Err(format!("{name} lists no namespace; leave `namespaces` out to mean the whole cluster"));
            } else if policies.insert(name.to_owned(), namespaces.iter().flatten().cloned().collect()).is_some() {
                return Err(format!("{name} is listed twice; list all its namespaces once"));
            }
        }
        Ok(Access { username, groups, policies })
    }
}

pub(super) fn policy_name(name_or_arn: &str) -> &str {
    name_or_arn.rsplit_once(":cluster-access-policy/").map_or(name_or_arn, |(_, name)| name)
}
