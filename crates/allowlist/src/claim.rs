//! Who made an entry, and how that is stored in the cloud object so that any machine can continue.
//!
//! An entry may have several claims, and goes with the last of them. One that has none, or only borrowed ones,
//! was made by someone else.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use jiff::Timestamp;

const DOMAIN: &str = "kreach.dev/";
/// Starts every tag key that this version writes.
pub(super) const PREFIX: &str = "kreach.dev/v1/";
const NODES: &str = "nodes:";
const BORROWED: &str = "borrowed:";
const BY: &str = "/by/";
/// What is left of the 128 characters of an EC2 tag's key.
const MAX_TAKER: usize = 90;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Claim {
    List {
        name: String,
        /// The ID of the source that gave the range, if that was marked `nodes: true`. It outlives the source, so
        /// the guards still know of the nodes when someone deletes that line.
        nodes: Option<String>,
        /// The allowlist relies on an entry that someone else made, and leaves it when it no longer does.
        is_borrowed: bool,
    },
    Lease {
        id: String,
        /// Who took it. It is part of the tag's key, where an earlier kreach reads it as part of the ID.
        by: Option<String>,
        until: Timestamp,
    },
    /// Written by a later kreach, or edited by hand. It is honoured for ever.
    Unreadable,
}

impl Claim {
    pub(super) fn list(name: &str) -> Self {
        Self::List { name: name.to_owned(), nodes: None, is_borrowed: false }
    }

    /// The tag's key and value. `scope` says which rule is meant where the tag cannot sit on the rule itself.
    pub(super) fn tag(&self, scope: &str) -> (String, String) {
        match self {
            Self::List { name, nodes, is_borrowed } => {
                let value = match (nodes, is_borrowed) {
                    (None, false) => "owned".to_owned(),
                    (None, true) => format!("{BORROWED}range"),
                    (Some(source), false) => format!("{NODES}{source}"),
                    (Some(source), true) => format!("{BORROWED}{NODES}{source}"),
                };
                (format!("{PREFIX}{scope}list/{name}"), value)
            }
            Self::Lease { id, by, until } => {
                let by = by.as_ref().map(|taker| format!("{BY}{taker}")).unwrap_or_default();
                (format!("{PREFIX}{scope}lease/{id}{by}"), until.to_string())
            }
            Self::Unreadable => (format!("{PREFIX}{scope}unreadable"), String::new()),
        }
    }

    /// `None` for a tag that is not kreach's, or is about another scope.
    pub(super) fn from_tag(scope: &str, key: &str, value: &str) -> Option<Self> {
        let (version, rest) = key.strip_prefix(DOMAIN)?.split_once('/')?;
        Some(match (version, rest.strip_prefix(scope)?.split_once('/'), value.parse()) {
            ("v1", Some(("list", name)), _) => {
                let borrowed = value.strip_prefix(BORROWED);
                let nodes = borrowed.unwrap_or(value).strip_prefix(NODES).map(str::to_owned);
                Self::List { name: name.to_owned(), nodes, is_borrowed: borrowed.is_some() }
            }
            ("v1", Some(("lease", rest)), Ok(until)) => match rest.split_once(BY) {
                Some((id, taker)) => Self::Lease { id: id.to_owned(), by: Some(taker.to_owned()), until },
                None => Self::Lease { id: rest.to_owned(), by: None, until },
            },
            _ => Self::Unreadable,
        })
    }

    pub(super) fn list_name(&self) -> Option<&str> {
        if let Self::List { name, .. } = self { Some(name) } else { None }
    }

    pub(super) fn nodes_source(&self) -> Option<&str> {
        if let Self::List { nodes, .. } = self { nodes.as_deref() } else { None }
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self, Self::List { is_borrowed: true, .. })
    }

    pub(super) fn lease_end(&self) -> Option<Timestamp> {
        if let Self::Lease { until, .. } = self { Some(*until) } else { None }
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.lease_end().is_some_and(|until| until <= now)
    }
}

/// A name as both clouds take it in a tag's key. A long one keeps its end, which in an ARN is the person.
pub(super) fn taker_for_tag(name: &str) -> String {
    let fits = |c: char| c.is_ascii_alphanumeric() || "+-._:/@".contains(c);
    let plain: String = name.chars().map(|c| if fits(c) { c } else { '_' }).collect();
    plain[plain.len().saturating_sub(MAX_TAKER)..].to_owned()
}

/// The ranges that each allowlist made, for targets that keep one list with no place for a mark on an entry.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Ledger {
    pub ranges: BTreeMap<String, BTreeSet<IpNet>>,
    /// The ranges that each allowlist relies on, and that someone else listed.
    pub borrowed: BTreeMap<String, BTreeSet<IpNet>>,
    /// Those of each allowlist's ranges that the nodes come from, with the ID of their source.
    pub nodes: BTreeMap<String, BTreeMap<IpNet, String>>,
    /// By ID.
    pub leases: BTreeMap<String, (IpNet, Claim)>,
}

impl Ledger {
    pub(super) fn claims(&self) -> Vec<(IpNet, Claim)> {
        let mut claims: Vec<_> = self.leases.values().cloned().collect();
        for (section, is_borrowed) in [(&self.ranges, false), (&self.borrowed, true)] {
            for (name, ranges) in section {
                for range in ranges {
                    let nodes = self.nodes.get(name).and_then(|marked| marked.get(range)).cloned();
                    claims.push((*range, Claim::List { name: name.clone(), nodes, is_borrowed }));
                }
            }
        }
        claims
    }

    pub(super) fn put(&mut self, range: IpNet, claim: &Claim) {
        if let Claim::Lease { id, .. } = claim {
            self.leases.insert(id.clone(), (range, claim.clone()));
        }
        let Claim::List { name, nodes, is_borrowed } = claim else { return };
        self.take(range, claim);
        let section = if *is_borrowed { &mut self.borrowed } else { &mut self.ranges };
        section.entry(name.clone()).or_default().insert(range);
        if let Some(source) = nodes {
            self.nodes.entry(name.clone()).or_default().insert(range, source.clone());
        }
    }

    pub(super) fn take(&mut self, range: IpNet, claim: &Claim) {
        self.leases.retain(|_, (_, held)| held != claim);
        let Some(name) = claim.list_name() else { return };
        for section in [&mut self.ranges, &mut self.borrowed] {
            section.entry(name.to_owned()).or_default().remove(&range);
            section.retain(|_, ranges| !ranges.is_empty());
        }
        self.nodes.entry(name.to_owned()).or_default().remove(&range);
        self.nodes.retain(|_, ranges| !ranges.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_survive_their_tags_and_a_later_format_is_honoured() {
        let until = "2030-01-02T03:04:05Z".parse().unwrap();
        let lease = |by: Option<&str>| Claim::Lease { id: "ab12".into(), by: by.map(Into::into), until };
        let list = |nodes: Option<&str>, is_borrowed| Claim::List {
            name: "edge".into(),
            nodes: nodes.map(Into::into),
            is_borrowed,
        };
        let lists = [list(None, false), list(None, true), list(Some("c01"), false), list(Some("c01"), true)];
        for claim in lists.into_iter().chain([lease(None), lease(Some("user/by/ana"))]) {
            let (key, value) = claim.tag("6443/10.0.0.0/8/");
            assert_eq!(Claim::from_tag("6443/10.0.0.0/8/", &key, &value), Some(claim));
            assert_eq!(Claim::from_tag("443/10.0.0.0/8/", &key, &value), None);
        }
        assert_eq!(Claim::from_tag("", "kreach.dev/v2/list/edge", "owned"), Some(Claim::Unreadable));
        assert_eq!(Claim::from_tag("", "kreach.dev/v1/lease/ab12", "soon"), Some(Claim::Unreadable));
        assert_eq!(Claim::from_tag("", "Name", "edge"), None);
    }

    #[test]
    fn any_taker_fits_in_an_ec2_tag() {
        let by = Some(taker_for_tag(&format!("assumed-role/{}/zoë, ops", "r".repeat(200))));
        let (key, _) = Claim::Lease { id: "0123456789ab".into(), by, until: Timestamp::MAX }.tag("");
        assert!(key.len() <= 128 && key.ends_with("r/zo___ops"), "{key}");
    }
}
