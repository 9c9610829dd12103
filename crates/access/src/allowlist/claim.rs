//! Who made an entry, and how that is stored in the cloud object so that any machine can continue.
//!
//! An entry may have several claims, and goes with the last of them. One that has none was made by someone else.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const DOMAIN: &str = "kreach.dev/";
/// Starts every tag key that this version writes.
pub(super) const PREFIX: &str = "kreach.dev/v1/";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Claim {
    List(String),
    Lease {
        id: String,
        until: Timestamp,
    },
    /// Written by a later kreach, or edited by hand. It is honoured for ever.
    Unreadable,
}

impl Claim {
    /// The tag's key and value. `scope` says which rule is meant where the tag cannot sit on the rule itself.
    pub(super) fn tag(&self, scope: &str) -> (String, String) {
        match self {
            Self::List(name) => (format!("{PREFIX}{scope}list/{name}"), "owned".to_owned()),
            Self::Lease { id, until } => (format!("{PREFIX}{scope}lease/{id}"), until.to_string()),
            Self::Unreadable => (format!("{PREFIX}{scope}unreadable"), String::new()),
        }
    }

    /// `None` for a tag that is not kreach's, or is about another scope.
    pub(super) fn from_tag(scope: &str, key: &str, value: &str) -> Option<Self> {
        let (version, rest) = key.strip_prefix(DOMAIN)?.split_once('/')?;
        Some(match (version, rest.strip_prefix(scope)?.split_once('/'), value.parse()) {
            ("v1", Some(("list", name)), _) => Self::List(name.to_owned()),
            ("v1", Some(("lease", id)), Ok(until)) => Self::Lease { id: id.to_owned(), until },
            _ => Self::Unreadable,
        })
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        matches!(self, Self::Lease { until, .. } if *until <= now)
    }
}

/// The ranges that each allowlist made, for targets that keep one list with no place for a mark on an entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger(pub BTreeMap<String, BTreeSet<IpNet>>);

impl Ledger {
    pub(super) fn claims(&self) -> Vec<(IpNet, Claim)> {
        let of_list = |(name, ranges): (&String, &BTreeSet<IpNet>)| {
            ranges.iter().map(|range| (*range, Claim::List(name.clone()))).collect::<Vec<_>>()
        };
        self.0.iter().flat_map(of_list).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_survive_their_tags_and_a_later_format_is_honoured() {
        let lease = Claim::Lease { id: "ab12".into(), until: "2030-01-02T03:04:05Z".parse().unwrap() };
        for claim in [Claim::List("edge".into()), lease] {
            let (key, value) = claim.tag("6443/10.0.0.0/8/");
            assert_eq!(Claim::from_tag("6443/10.0.0.0/8/", &key, &value), Some(claim));
            assert_eq!(Claim::from_tag("443/10.0.0.0/8/", &key, &value), None);
        }
        assert_eq!(Claim::from_tag("", "kreach.dev/v2/list/edge", "owned"), Some(Claim::Unreadable));
        assert_eq!(Claim::from_tag("", "kreach.dev/v1/lease/ab12", "soon"), Some(Claim::Unreadable));
        assert_eq!(Claim::from_tag("", "Name", "edge"), None);
    }
}
