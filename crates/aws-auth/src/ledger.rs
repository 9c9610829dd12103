//! Which entries kreach owns, and for whom. It is an annotation on aws-auth, so one write changes both.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_net::Failure;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::principal::Key;

pub(super) const ANNOTATION: &str = "kreach.dev/owned-entries";
const VERSION: u32 = 1;
/// Longer than any owner name or ARN. These prefixes are copied for every name under them, so a huge one would exhaust
/// memory.
const MAX_SHARED_BYTES: usize = 1024;
const MAX_SPENT: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ledger {
    pub owners: BTreeMap<Key, String>,
    /// Administrators whose login is unverified. They cannot replace the last verified administrator.
    pub unproven: BTreeSet<Key>,
    /// The digests that were confirmed and used, oldest first.
    pub spent: Vec<String>,
    /// By owner, the mappings that took effect while they had a standing force or take-over annotation. That annotation
    /// no longer counts.
    pub annotated: BTreeMap<String, BTreeSet<String>>,
}

/// ARNs are split after their last slash, as all annotations together may hold only 256 KiB.
#[derive(Serialize, Deserialize)]
struct StoredLedger {
    version: u32,
    owners: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unproven: BTreeSet<Key>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spent: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    annotated: BTreeMap<String, BTreeSet<String>>,
}

impl StoredLedger {
    fn is_readable(&self) -> bool {
        let mut shared = self.owners.keys().chain(self.owners.values().flat_map(BTreeMap::keys));
        self.version == VERSION && shared.all(|text| text.len() <= MAX_SHARED_BYTES)
    }
}

impl Ledger {
    pub fn read(config_map: &ConfigMap) -> Result<Self, Failure> {
        let Some(text) = config_map.annotations().get(ANNOTATION) else { return Ok(Self::default()) };
        let stored = serde_json::from_str::<StoredLedger>(text).ok().filter(StoredLedger::is_readable);
        let stored = stored.ok_or_else(|| {
            Failure::rejected(format!(
                "aws-auth's annotation {ANNOTATION} is damaged, or was written by a newer kreach"
            ))
            .with_hint("upgrade kreach, run `kreach identity rollback`, or remove the annotation to disown every entry")
        })?;
        let mut owners = BTreeMap::new();
        for (owner, prefixes) in &stored.owners {
            for (prefix, names) in prefixes {
                owners.extend(names.iter().map(|name| (Key::of(&format!("{prefix}{name}")), owner.clone())));
            }
        }
        Ok(Self { owners, unproven: stored.unproven, spent: stored.spent, annotated: stored.annotated })
    }

    pub fn spend(&mut self, digests: impl Iterator<Item = String>) {
        let new: BTreeSet<_> = digests.filter(|digest| !self.spent.contains(digest)).collect();
        self.spent.extend(new);
        self.spent.drain(..self.spent.len().saturating_sub(MAX_SPENT));
    }

    /// Copies the record of used overrides, so that restoring an older aws-auth does not make them valid again.
    pub fn keep_used_overrides(&mut self, other: &Self) {
        self.spend(other.spent.iter().cloned());
        for (owner, names) in &other.annotated {
            self.annotated.entry(owner.clone()).or_default().extend(names.iter().cloned());
        }
    }

    pub(super) fn write(&self, config_map: &mut ConfigMap) {
        let mut stored = StoredLedger {
            version: VERSION,
            owners: BTreeMap::new(),
            unproven: self.unproven.clone(),
            spent: self.spent.clone(),
            annotated: self.annotated.clone(),
        };
        for (key, owner) in &self.owners {
            let (prefix, name) = key.as_str().split_at(key.as_str().rfind('/').map_or(0, |slash| slash + 1));
            stored.owners.entry(owner.clone()).or_default().entry(prefix.to_owned()).or_default().push(name.to_owned());
        }
        if *self == Self::default() {
            config_map.annotations_mut().remove(ANNOTATION);
        } else {
            config_map.annotations_mut().insert(ANNOTATION.to_owned(), serde_json::json!(stored).to_string());
        }
    }
}
