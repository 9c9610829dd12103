//! Earlier versions of aws-auth, kept in the cluster as ControllerRevisions named after their resourceVersion.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kreach_net::Failure;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::ledger::ANNOTATION;
use super::{NAME, NAMESPACE};
use crate::api_failure::{api_failure, lost_race};

const KEPT: usize = 20;
/// Its value is the version of the stored format.
const LABEL: &str = "kreach.dev/aws-auth-history";

#[derive(Debug, Clone, Serialize)]
pub struct Version {
    /// The resourceVersion that aws-auth had.
    pub version: u64,
    pub saved: jiff::Timestamp,
}

fn api(client: &Client) -> Api<ControllerRevision> {
    Api::namespaced(client.clone(), NAMESPACE)
}

fn name(version: impl std::fmt::Display) -> String {
    format!("kreach-{NAME}-{version}")
}

/// The part of aws-auth that a rollback restores.
pub(in crate::identity) fn content(config_map: &ConfigMap) -> ConfigMap {
    let ledger = config_map.annotations().get_key_value(ANNOTATION);
    let annotations = ledger.map(|(key, value)| BTreeMap::from([(key.clone(), value.clone())]));
    let data = config_map.data.clone().filter(|data| !data.is_empty());
    ConfigMap { metadata: ObjectMeta { annotations, ..ObjectMeta::default() }, data, ..ConfigMap::default() }
}

pub(super) async fn save(client: &Client, config_map: &ConfigMap) -> Result<(), Failure> {
    let Some(version) = &config_map.metadata.resource_version else { return Ok(()) };
    let labels = Some(BTreeMap::from([(LABEL.to_owned(), "v1".to_owned())]));
    let revision = ControllerRevision {
        metadata: ObjectMeta { name: Some(name(version)), labels, ..ObjectMeta::default() },
        revision: version.parse().unwrap_or_default(),
        data: Some(RawExtension(serde_json::json!(content(config_map)))),
    };
    match api(client).create(&Default::default(), &revision).await {
        Err(error) if !lost_race(&error) => Err(api_failure("save a copy of aws-auth", &error)),
        _ => Ok(()),
    }
}

pub(in crate::identity) async fn save_and_trim(client: &Client, config_map: &ConfigMap) -> Result<(), Failure> {
    save(client, config_map).await?;
    for Version { version, .. } in list(client).await?.iter().skip(KEPT) {
        let deleted = api(client).delete_opt(&name(version), &Default::default()).await;
        deleted.map_err(|error| api_failure("delete an old copy of aws-auth", &error))?;
    }
    Ok(())
}

/// Newest first.
pub(in crate::identity) async fn list(client: &Client) -> Result<Vec<Version>, Failure> {
    let listed = api(client).list_metadata(&ListParams::default().labels(&format!("{LABEL}=v1"))).await;
    let listed = listed.map_err(|error| api_failure("list the copies of aws-auth", &error))?;
    let version = |metadata: ObjectMeta| {
        let version = metadata.name?.strip_prefix(&name(""))?.parse().ok()?;
        // A copy that was restored from another cluster's backup can have a number that this one has yet to reach.
        let is_from_here = metadata.resource_version?.parse().is_ok_and(|saved_at: u64| saved_at > version);
        Some((is_from_here, Version { version, saved: metadata.creation_timestamp?.0 }))
    };
    let mut versions: Vec<_> = listed.into_iter().filter_map(|revision| version(revision.metadata)).collect();
    versions.sort_by_key(|(is_from_here, version)| std::cmp::Reverse((*is_from_here, version.version)));
    Ok(versions.into_iter().map(|(_, version)| version).collect())
}

pub(in crate::identity) async fn load(client: &Client, version: u64) -> Result<ConfigMap, Failure> {
    let attempt = format!("read version {version} of aws-auth");
    let revision = api(client).get(&name(version)).await.map_err(|error| api_failure(&attempt, &error))?;
    let content = revision.data.and_then(|data| serde_json::from_value(data.0).ok());
    content.ok_or_else(|| Failure::rejected(format!("cannot {attempt}: the copy is damaged")))
}
