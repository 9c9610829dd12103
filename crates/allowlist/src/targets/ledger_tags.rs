//! A [`Ledger`] as the tags of a cluster.

use ipnet::IpNet;

use crate::claim::{Claim, Ledger, PREFIX};
use crate::spec::Tags;

const MAX_TAG_VALUE: usize = 256;
/// Tags such as `kreach.dev/v1/list/edge/0`, whose words are ranges.
const RANGES: &str = "list";
/// The same, for ranges that someone else listed.
const BORROWED: &str = "borrowed";
/// Tags such as `kreach.dev/v1/nodes/edge/0`, whose words are `RANGE=SOURCE`.
const NODES: &str = "nodes";
/// Tags such as `kreach.dev/v1/lease/ID/by/TAKER`, whose value is `END RANGE`.
const LEASES: &str = "kreach.dev/v1/lease/";

/// The keys that a new ledger replaces. A tag that this kreach cannot read is not among them.
pub(super) fn ledger_keys(tags: &Tags) -> impl Iterator<Item = &String> {
    let is_packed = |key: &str| [RANGES, BORROWED, NODES].iter().any(|section| list_in(key, section).is_some());
    let readable = tags_of(&ledger_of(tags));
    tags.keys().filter(move |key| is_packed(key) || readable.contains_key(*key))
}

/// The allowlist that a key of one section is about.
fn list_in<'a>(key: &'a str, section: &str) -> Option<&'a str> {
    Some(key.strip_prefix(PREFIX)?.strip_prefix(section)?.strip_prefix('/')?.split_once('/')?.0)
}

pub(super) fn ledger_of(tags: &Tags) -> Ledger {
    let mut ledger = Ledger::default();
    for (key, value) in tags {
        let ranges = value.split(' ').filter_map(|word| word.parse::<IpNet>().ok());
        if let Some(list) = list_in(key, RANGES) {
            ledger.ranges.entry(list.to_owned()).or_default().extend(ranges);
        } else if let Some(list) = list_in(key, BORROWED) {
            ledger.borrowed.entry(list.to_owned()).or_default().extend(ranges);
        } else if let Some(list) = list_in(key, NODES) {
            let pairs = value.split(' ').filter_map(|word| word.split_once('='));
            let marked = pairs.filter_map(|(range, source)| Some((range.parse().ok()?, source.to_owned())));
            ledger.nodes.entry(list.to_owned()).or_default().extend(marked);
        } else if key.starts_with(LEASES)
            && let Some((end, range)) = value.split_once(' ')
            && let Some((range, claim)) = range.parse().ok().zip(Claim::from_tag("", key, end))
        {
            ledger.put(range, &claim);
        }
    }
    ledger
}

pub(super) fn tags_of(ledger: &Ledger) -> Tags {
    let mut tags = Tags::new();
    for (list, ranges) in &ledger.ranges {
        tags.extend(packed(RANGES, list, ranges.iter().map(IpNet::to_string)));
    }
    for (list, ranges) in &ledger.borrowed {
        tags.extend(packed(BORROWED, list, ranges.iter().map(IpNet::to_string)));
    }
    for (list, marked) in &ledger.nodes {
        tags.extend(packed(NODES, list, marked.iter().map(|(range, source)| format!("{range}={source}"))));
    }
    for (range, claim) in ledger.leases.values() {
        let (key, end) = claim.tag("");
        tags.insert(key, format!("{end} {range}"));
    }
    tags
}

/// A cluster has only 50 tags, so each holds as many words as fit.
fn packed(section: &str, list: &str, words: impl Iterator<Item = String>) -> Tags {
    let mut values: Vec<String> = Vec::new();
    for word in words {
        match values.last_mut().filter(|value| value.len() + 1 + word.len() <= MAX_TAG_VALUE) {
            Some(value) => *value += &format!(" {word}"),
            None => values.push(word),
        }
    }
    values.into_iter().enumerate().map(|(n, value)| (format!("{PREFIX}{section}/{list}/{n}"), value)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_fits_in_a_few_tags() {
        let ranges = (0..40).map(|n| format!("198.151.100.{}/32", 100 + n).parse().unwrap()).collect();
        let mut ledger = Ledger { ranges: [("edge".to_owned(), ranges)].into(), ..Ledger::default() };
        let tags = tags_of(&ledger);
        assert!(tags.len() == 4 && tags.values().all(|value| value.len() <= MAX_TAG_VALUE), "{tags:?}");
        assert_eq!(ledger_of(&tags), ledger);
        ledger.nodes.insert("edge".to_owned(), [("198.151.100.100/32".parse().unwrap(), "c01".to_owned())].into());
        ledger.borrowed.insert("edge".to_owned(), ["9.9.9.9/32".parse().unwrap()].into());
        assert_eq!(ledger_of(&tags_of(&ledger)), ledger);
    }
}
