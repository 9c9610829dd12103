//! The Helm releases that a run's clusters hold, in the namespaces that its state names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::header::ACCEPT;
use http::{Request, StatusCode};
use kreach_reach::Cluster;
use kreach_terraform::state::Release;
use serde_json::Value;

use crate::api_client::ApiClient;

/// The same run may have destroyed the cluster or its route.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(10);
/// `owner=helm,status!=superseded`
const HELMS_RECORDS: &str = "labelSelector=owner%3Dhelm%2Cstatus%21%3Dsuperseded";
/// So that no secret's content is sent.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Where Helm keeps its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    Secrets,
    ConfigMaps,
    /// In memory or in a database, where kreach cannot look.
    Elsewhere,
}

impl Storage {
    pub(super) fn of_driver(driver: &str) -> Self {
        match driver.to_lowercase().as_str() {
            "" | "secret" | "secrets" => Self::Secrets,
            "configmap" | "configmaps" => Self::ConfigMaps,
            _ => Self::Elsewhere,
        }
    }

    pub(super) fn resource(self) -> &'static str {
        if self == Self::ConfigMaps { "configmaps" } else { "secrets" }
    }
}

/// The latest revision of a release that is installed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub cluster: usize,
    pub storage: Storage,
    namespace: String,
    name: String,
    /// Changes whenever Helm writes the record.
    resource_version: String,
}

/// What a cluster would not say is left out, so a missing record proves nothing.
#[derive(Default)]
pub(super) struct Inventory {
    records: Vec<Record>,
    /// The namespaces in which some cluster forbids listing, with what.
    forbidden: Vec<(String, Storage)>,
}

impl Inventory {
    pub(super) async fn take(clusters: &[Arc<Cluster>], releases: &[Release]) -> Self {
        let is_name = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let namespaces: BTreeSet<_> =
            releases.iter().map(|release| release.namespace.as_str()).filter(is_name).collect();
        let mut listings = Vec::new();
        for (index, cluster) in clusters.iter().enumerate() {
            let client = ApiClient::new(cluster.clone());
            for namespace in &namespaces {
                for storage in [Storage::Secrets, Storage::ConfigMaps] {
                    listings.push(Self::list(client.clone(), index, namespace, storage));
                }
            }
        }
        let mut whole = Self::default();
        for part in join_all(listings).await.into_iter().flatten() {
            whole.records.extend(part.records);
            whole.forbidden.extend(part.forbidden);
        }
        whole
    }

    async fn list(client: Arc<ApiClient>, cluster: usize, namespace: &str, storage: Storage) -> Option<Self> {
        let path = format!("/api/v1/namespaces/{namespace}/{}?{HELMS_RECORDS}", storage.resource());
        let request = Request::get(path).header(ACCEPT, METADATA_ONLY).body(Bytes::new()).ok()?;
        let reply = tokio::time::timeout(CLUSTER_TIMEOUT, client.send(request)).await.ok()?.ok()?;
        let list: Value = match reply.status() {
            StatusCode::OK => serde_json::from_slice(reply.body()).ok()?,
            StatusCode::FORBIDDEN => {
                return Some(Self { forbidden: vec![(namespace.to_owned(), storage)], ..Self::default() });
            }
            _ => return None,
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut revisions: Vec<_> = list["items"].as_array()?.iter().map(|item| &item["metadata"]).collect();
        revisions.sort_by_key(|metadata| text(&metadata["labels"]["version"]).parse::<u64>().ok());
        let latest: BTreeMap<_, _> =
            revisions.into_iter().map(|metadata| (text(&metadata["labels"]["name"]), metadata)).collect();
        let installed = latest.into_iter().filter(|(_, metadata)| metadata["labels"]["status"] != "uninstalled");
        let records = installed.map(|(name, metadata)| Record {
            cluster,
            storage,
            namespace: namespace.to_owned(),
            name,
            resource_version: text(&metadata["resourceVersion"]),
        });
        Some(Self { records: records.collect(), ..Self::default() })
    }

    /// The records of that name, in any of the clusters.
    pub(super) fn of(&self, release: &Release) -> Vec<&Record> {
        self.records
            .iter()
            .filter(|record| record.name == release.name && record.namespace == release.namespace)
            .collect()
    }

    pub(super) fn forbids(&self, namespace: &str, storage: Storage) -> bool {
        self.forbidden.contains(&(namespace.to_owned(), storage))
    }
}

/// The releases that were in the state `before`, are not in it `after`, and are installed just as they were.
///
/// The state does not say which cluster a release is in, and another may have one of the same name. So this counts.
pub(super) fn lost<'a>(
    before: &'a [Release],
    after: &[Release],
    then: &Inventory,
    now: &Inventory,
) -> Vec<&'a Release> {
    let clusters = |records: Vec<&Record>| records.iter().map(|record| record.cluster).collect::<BTreeSet<_>>().len();
    let is_lost = |release: &&Release| {
        let namesakes = |state: &[Release]| state.iter().filter(|other| other.is_same(release)).count();
        let installed = then.of(release);
        let untouched = now.of(release).into_iter().filter(|record| installed.contains(record)).collect();
        let unmanaged = clusters(installed).saturating_sub(namesakes(before));
        let is_kept = after.iter().any(|other| other.is_same(release) && other.address == release.address);
        !is_kept && namesakes(after) < namesakes(before) && clusters(untouched) > namesakes(after) + unmanaged
    };
    before.iter().filter(is_lost).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(addresses: &[&str]) -> Vec<Release> {
        let release = |address: &&str| Release {
            name: "app".into(),
            namespace: "shop".into(),
            address: (*address).into(),
            provider: String::new(),
        };
        addresses.iter().map(release).collect()
    }

    fn installed_on(clusters: &[usize]) -> Inventory {
        let record = |cluster: &usize| Record {
            cluster: *cluster,
            storage: Storage::Secrets,
            namespace: "shop".into(),
            name: "app".into(),
            resource_version: "1".into(),
        };
        Inventory { records: clusters.iter().map(record).collect(), ..Inventory::default() }
    }

    #[test]
    fn a_namesake_on_another_cluster_neither_hides_a_loss_nor_fakes_one() {
        for (case, before, after, then, now, expected) in [
            ("dropped", &["a"][..], &[][..], &[0][..], &[0][..], &["a"][..]),
            ("destroyed", &["a"], &[], &[0], &[], &[]),
            ("moved", &["a"], &["b"], &[0], &[0], &[]),
            ("destroyed beside a namesake", &["a"], &[], &[0, 1], &[1], &[]),
            ("dropped beside a namesake", &["a"], &[], &[0, 1], &[0, 1], &["a"]),
            ("one of two dropped", &["a", "b"], &["a"], &[0, 1], &[0, 1], &["b"]),
            ("one of two destroyed", &["a", "b"], &["a"], &[0, 1], &[0], &[]),
        ] {
            let before = state(before);
            let lost = lost(&before, &state(after), &installed_on(then), &installed_on(now));
            assert_eq!(lost.iter().map(|release| &release.address).collect::<Vec<_>>(), expected, "{case}");
        }
    }
}
