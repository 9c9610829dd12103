//! The Kubernetes username, groups and policies that a principal gets, from aws-auth or from an access entry.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::principal::Key;

pub const MASTERS: &str = "system:masters";
pub const NODES: &str = "system:nodes";
pub const NODE_GROUPS: [&str; 4] = [NODES, "system:bootstrappers", "system:node-proxier", "eks:kube-proxy-windows"];
pub const ADMIN_POLICY: &str = "AmazonEKSClusterAdminPolicy";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Access {
    pub username: String,
    pub groups: Vec<String>,
    /// Access policies by name, each with its namespaces; none means the whole cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<String, BTreeSet<String>>,
}

/// Everyone who is mapped by name.
pub type Logins = BTreeMap<Key, Access>;

impl Access {
    pub fn has_group(&self, group: &str) -> bool {
        self.groups.iter().any(|held| held == group)
    }

    pub fn has_admin_policy(&self) -> bool {
        self.policies.get(ADMIN_POLICY).is_some_and(BTreeSet::is_empty)
    }

    pub fn is_admin(&self) -> bool {
        self.has_group(MASTERS) || self.has_admin_policy()
    }

    pub fn is_node(&self) -> bool {
        self.has_group(NODES) || self.username.starts_with("system:node:")
    }

    /// The groups and the username, any of which may hold placeholders.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().chain([&self.username]).map(String::as_str)
    }

    /// Whether the authenticator denies every session that is not named after an EC2 instance.
    pub fn needs_instance(&self) -> bool {
        self.names().any(|name| name.contains("{{EC2PrivateDNSName}}"))
    }

    /// Whether it certainly has every right that `other` has.
    pub fn covers(&self, other: &Self) -> bool {
        let has_policy = |(name, scope): (&String, &BTreeSet<String>)| {
            self.policies.get(name).is_some_and(|held| held.is_empty() || (!scope.is_empty() && scope.is_subset(held)))
        };
        self.username == other.username
            && other.groups.iter().all(|group| self.has_group(group))
            && other.policies.iter().all(has_policy)
    }

    /// Equal but for the order of groups.
    pub fn is_same(&self, other: &Self) -> bool {
        self.covers(other) && other.covers(self)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user {:?}, groups {:?}", self.username, self.groups)?;
        self.policies.iter().try_for_each(|(name, namespaces)| match Vec::from_iter(namespaces) {
            all if all.is_empty() => write!(f, ", {name} on the cluster"),
            some => write!(f, ", {name} in {some:?}"),
        })
    }
}
