//! What an audit found, and where it looked.

use kreach_net::Failure;
use serde::Serialize;

use crate::cluster::{Cloud, Cluster};
use crate::finding::Finding;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub clusters: Vec<Cluster>,
    pub scopes: Vec<Scope>,
}

/// A place where clusters may be: a region of an account, a subscription, a project, or whatever lists those.
#[derive(Debug, Serialize)]
pub struct Scope {
    pub cloud: Cloud,
    pub name: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Read,
    Unknown,
    Skipped,
}

impl Report {
    /// A scope is read if there are no `faults`. What was seen of one that is not still counts.
    pub(crate) fn of(cloud: Cloud, scope: &str, clusters: Vec<Cluster>, faults: &[Failure]) -> Self {
        let state = if faults.is_empty() { State::Read } else { State::Unknown };
        let reason = faults.first().map(|first| match faults.len() - 1 {
            0 => first.one_line(),
            more => format!("{} (and {more} more)", first.one_line()),
        });
        Self { clusters, scopes: vec![Scope { cloud, name: scope.to_owned(), state, reason }] }
    }

    pub(crate) fn of_outcomes(cloud: Cloud, scope: &str, outcomes: Vec<Result<Cluster, Failure>>) -> Self {
        let faults: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).cloned().collect();
        Self::of(cloud, scope, outcomes.into_iter().flatten().collect(), &faults)
    }

    pub(crate) fn unknown(cloud: Cloud, scope: &str, failure: Failure) -> Self {
        Self::of(cloud, scope, Vec::new(), &[failure])
    }

    pub(crate) fn skipped(cloud: Cloud, scope: &str, reason: &str) -> Self {
        let scope = Scope { cloud, name: scope.to_owned(), state: State::Skipped, reason: Some(reason.to_owned()) };
        Self { clusters: Vec::new(), scopes: vec![scope] }
    }

    pub fn scopes_in(&self, state: State) -> impl Iterator<Item = &Scope> {
        self.scopes.iter().filter(move |scope| scope.state == state)
    }

    pub fn findings(&self) -> impl Iterator<Item = (&Cluster, &Finding)> {
        self.clusters.iter().flat_map(|cluster| cluster.findings.iter().map(move |finding| (cluster, finding)))
    }

    /// Those that are accepted do not count.
    pub fn has_findings(&self) -> bool {
        self.findings().any(|(_, finding)| finding.accepted.is_none())
    }

    /// Whether something was read, and nothing is unknown.
    pub fn is_whole(&self) -> bool {
        self.scopes_in(State::Read).next().is_some() && self.scopes_in(State::Unknown).next().is_none()
    }
}

/// Joins reports, in an order that does not depend on which came first.
impl FromIterator<Self> for Report {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.clusters.extend(part.clusters);
            whole.scopes.extend(part.scopes);
        }
        whole.clusters.sort_by(|a, b| (a.cloud, &a.id).cmp(&(b.cloud, &b.id)));
        whole.clusters.dedup_by(|a, b| a.id == b.id);
        whole.scopes.sort_by(|a, b| (a.cloud, &a.name).cmp(&(b.cloud, &b.name)));
        whole
    }
}
