//! The aws-auth ConfigMap, read exactly as aws-iam-authenticator v0.7.18 reads it (`pkg/mapper/configmap`): whatever
//! parses takes effect, and the rest is lost in silence. What is lost is kept here as [`Finding`]s.
//!
//! This crate also edits and stores the ConfigMap, and holds the authenticator's terms: a [`Principal`] and the
//! [`Access`] that it maps to. Deciding what to change is left to `kreach-identity`.

pub mod access;
mod dialect;
mod edit;
mod file;
mod finding;
pub mod flaws;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod history;
mod ledger;
mod lint;
pub mod principal;
mod read;
pub mod store;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;

pub use access::Access;
use access::Logins;
pub use finding::Finding;
pub use flaws::{Flaw, Severity};
use k8s_openapi::api::core::v1::ConfigMap;
pub use ledger::Ledger;
use principal::Key;
pub use principal::Principal;
use serde::Serialize;

pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "aws-auth";
const FIELD_MANAGER: &str = "kreach";
pub const ROLES: &str = "mapRoles";
pub const USERS: &str = "mapUsers";
pub const ACCOUNTS: &str = "mapAccounts";

/// A line of one of the ConfigMap's values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Place {
    pub key: String,
    /// Counted from 1 within the value; 0 for something that has no lines.
    pub line: usize,
    /// The same place as `FILE:LINE`, when the ConfigMap came from a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file} ({})", self.key),
            None if self.line == 0 => f.write_str(&self.key),
            None => write!(f, "{} line {}", self.key, self.line),
        }
    }
}

/// An item of mapRoles or mapUsers that the authenticator keeps.
#[derive(Debug, Clone)]
pub struct Entry {
    /// As written.
    pub arn: String,
    pub access: Access,
    pub place: Place,
    /// Its position among the list's items, dropped ones included.
    item: usize,
}

impl Entry {
    /// The principal whose logins it can match.
    pub fn principal(&self) -> Option<Principal> {
        self.arn.parse().ok().filter(|principal: &Principal| principal.key() == Key::of(&self.arn))
    }
}

#[derive(Debug, Clone, Default)]
pub struct AwsAuth {
    data: BTreeMap<String, String>,
    roles: Vec<Entry>,
    users: Vec<Entry>,
    accounts: Vec<(String, Place)>,
    findings: Vec<Finding>,
    /// `FILE:LINE` of each key, when the ConfigMap came from a file.
    key_places: BTreeMap<String, String>,
}

impl AwsAuth {
    pub fn of(config_map: &ConfigMap) -> Self {
        Self::read(config_map.data.clone().unwrap_or_default())
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.roles.iter().chain(&self.users)
    }

    pub fn accounts(&self) -> &[(String, Place)] {
        &self.accounts
    }

    /// For each ARN, the entries that the authenticator may match, the likeliest last. There are several only for users
    /// whose ARNs differ in case alone: the authenticator then picks one at random for each request.
    pub fn winners(&self) -> BTreeMap<Key, Vec<&Entry>> {
        let mut winners = BTreeMap::<_, Vec<&Entry>>::new();
        for user in &self.users {
            let rivals = winners.entry(Key::of(&user.arn)).or_default();
            rivals.retain(|rival| rival.arn != user.arn);
            rivals.push(user);
        }
        winners.extend(self.roles.iter().map(|role| (Key::of(&role.arn), vec![role])));
        winners
    }

    /// The entries that are in effect, in the order they are written.
    pub fn live(&self) -> Vec<(Principal, &Entry)> {
        let winners = self.winners().into_values().filter_map(|mut rivals| rivals.pop());
        let mut live: Vec<_> = winners.filter_map(|entry| Some((entry.principal()?, entry))).collect();
        live.sort_by_key(|(_, entry)| (&entry.place.key, entry.item));
        live
    }

    pub fn logins(&self) -> Logins {
        self.live().into_iter().map(|(principal, entry)| (principal.key(), entry.access.clone())).collect()
    }

    /// The parse error that makes the authenticator treat mapRoles or mapUsers as empty, if there is one.
    pub fn unreadable(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.code == finding::UNREADABLE && finding.place.key != ACCOUNTS)
    }
}
