//! Who can log in as what, at one moment. The guards compare two of these: before a plan, and after it.

use std::collections::{BTreeMap, BTreeSet};

use kreach_aws_auth::principal::Key;

use super::{Access, AwsAuth, Backend, Change, Observed, Principal};

type NamedGrants = BTreeMap<Key, (Principal, Access)>;

#[derive(Debug, Clone)]
pub(super) struct Grants {
    /// Dead entries are not among them.
    entries: NamedGrants,
    aws_auth: NamedGrants,
    accounts: BTreeSet<String>,
}

impl Grants {
    pub(super) fn of(observed: &Observed) -> Self {
        Self::with_aws_auth(observed, &observed.aws_auth)
    }

    /// The access entries of `observed`, over another aws-auth.
    pub(super) fn with_aws_auth(observed: &Observed, aws_auth: &AwsAuth) -> Self {
        let entries = observed.entries().map(|(key, it)| (key.clone(), (it.principal.clone(), it.access.clone())));
        let live = aws_auth.live().into_iter();
        Self {
            entries: entries.collect(),
            aws_auth: live.map(|(principal, entry)| (principal.key(), (principal, entry.access.clone()))).collect(),
            accounts: aws_auth.accounts().iter().map(|(id, _)| id.clone()).collect(),
        }
    }

    pub(super) fn changed(mut self, backend: Backend, changes: &[Change]) -> Self {
        let named = if backend == Backend::AwsAuth { &mut self.aws_auth } else { &mut self.entries };
        for change in changes {
            match &change.after {
                Some(access) => named.insert(change.key(), (change.principal.clone(), access.clone())),
                None => named.remove(&change.key()),
            };
        }
        self
    }

    /// Everyone who is mapped by name, some of them twice.
    pub(super) fn principals(&self) -> impl Iterator<Item = &Principal> {
        self.aws_auth.values().chain(self.entries.values()).map(|(principal, _)| principal)
    }

    /// An access entry comes first, then aws-auth's roles and users, then its accounts.
    pub(super) fn access(&self, principal: &Principal) -> Option<Access> {
        let key = principal.key();
        let by_name = self.entries.get(&key).or_else(|| self.aws_auth.get(&key)).map(|(_, access)| access.clone());
        let by_account = || Access { username: principal.to_string(), ..Access::default() };
        by_name.or_else(|| self.accounts.contains(&principal.account).then(by_account))
    }

    pub(super) fn names(&self, key: &Key) -> bool {
        self.has_entry(key) || self.aws_auth.contains_key(key)
    }

    pub(super) fn has_entry(&self, key: &Key) -> bool {
        self.entries.contains_key(key)
    }
}
