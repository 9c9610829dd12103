//! The names and the tag by which a cluster's way in is found again. They are stored in AWS, and must never change.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

pub(crate) const OWNER_TAG: &str = "kreach.dev/way-in";
/// Leaves room for the rest of a role's name, which may have 64 characters.
const CLUSTER_NAME_CHARS: usize = 40;

pub(crate) type Tags = BTreeMap<String, String>;

/// As IAM and SSM list it.
#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Tag {
    pub key: String,
    #[serde(default)]
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Lambda,
    Ssm,
}

impl Route {
    pub const ALL: [Self; 2] = [Self::Lambda, Self::Ssm];
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Lambda { "lambda" } else { "ssm" })
    }
}

impl FromStr for Route {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|route| route.to_string() == text).ok_or("write `lambda` or `ssm`")
    }
}

#[derive(Debug, Clone)]
pub struct Way {
    pub route: Route,
    /// Of the function or the instance, and of the role, the security group and whatever else has a name.
    pub name: String,
    pub(crate) cluster_arn: String,
}

impl Way {
    /// Roles are named for a whole account, so the digest tells apart the namesakes of two regions.
    pub fn to(cluster_arn: &str, route: Route) -> Self {
        let cluster = cluster_arn.rsplit('/').next().unwrap_or_default();
        let cluster: String = cluster.chars().take(CLUSTER_NAME_CHARS).collect();
        let digest = hex::encode(&digest(&SHA256, cluster_arn.as_bytes()).as_ref()[..4]);
        Self { route, name: format!("kreach-{cluster}-{route}-{digest}"), cluster_arn: cluster_arn.to_owned() }
    }

    /// The hop for kreach.yaml.
    pub fn hop(&self) -> Value {
        match self.route {
            Route::Lambda => json!({ "lambda": { "function": self.name } }),
            Route::Ssm => json!({ "ssm": { "tags": { "Name": self.name }, "document": self.name, "wake": true } }),
        }
    }

    pub(crate) fn owner(&self) -> String {
        format!("v1:{}:{}", self.route, self.cluster_arn)
    }

    pub(crate) fn owns(&self, tags: &Tags) -> bool {
        tags.get(OWNER_TAG) == Some(&self.owner())
    }

    pub(crate) fn log_group(&self) -> String {
        format!("/aws/lambda/{}", self.name)
    }

    pub(crate) fn endpoints_group(&self) -> String {
        format!("{}-endpoints", self.name)
    }

    /// The name of the role's inline policy, as in the Terraform module.
    pub(crate) fn policy(&self) -> &'static str {
        if self.route == Route::Lambda { "relay" } else { "session-manager" }
    }

    /// For a resource in the cluster's account and region. IAM's have no region.
    pub(crate) fn arn(&self, service: &str, resource: &str) -> String {
        let part = |index| self.cluster_arn.split(':').nth(index).unwrap_or_default();
        let region = if service == "iam" { "" } else { part(3) };
        format!("arn:{}:{service}:{region}:{}:{resource}", part(1), part(4))
    }

    pub(crate) fn role_arn(&self) -> String {
        self.arn("iam", &format!("role/{}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_of_the_names_stays_as_it_is() {
        let way = Way::to("arn:aws:eks:eu-west-1:123456789012:cluster/prod", Route::Lambda);
        assert_eq!(way.role_arn(), "arn:aws:iam::123456789012:role/kreach-prod-lambda-1818eed8");
        assert_eq!(way.owner(), "v1:lambda:arn:aws:eks:eu-west-1:123456789012:cluster/prod");
        assert_eq!(Way::to(&format!("cluster/{}", "a".repeat(100)), Route::Lambda).name.len(), 63);
    }
}
