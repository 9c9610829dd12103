//! Earlier versions of aws-auth, kept in the cluster as ControllerRevisions named after their resourceVersion.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kreach_k8s::{api_failure, digest, lost_race};
use kreach_net::Failure;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::ledger::ANNOTATION;
use super::{AwsAuth, FIELD_MANAGER, Ledger, NAME, NAMESPACE};

const KEPT: usize = 20;
/// Its value is the version of the stored format.
const LABEL: &str = "kreach.dev/aws-auth-history";
/// On a saved version: who made it.
const AUTHOR: &str = "kreach.dev/author";
/// On a saved version: the UID of aws-auth, which changes when it is deleted and made again.
const UID: &str = "kreach.dev/uid";
/// On a saved version: the digests in its ledger, where a list of metadata finds them.
const SPENT: &str = "kreach.dev/spent";
/// On aws-auth: the digest of what kreach last wrote, and its author. Any process that saves this version to the
/// history then records the same author.
const SIGNATURE: &str = "kreach.dev/last-write";

#[derive(Debug, Clone, Serialize)]
pub struct Version {
    /// The resourceVersion that aws-auth had.
    pub version: u64,
    pub saved: jiff::Timestamp,
}

#[derive(Debug, Default)]
pub struct SavedVersion {
    /// `None` if the copy is damaged.
    pub content: Option<ConfigMap>,
    pub author: Option<String>,
    pub uid: Option<String>,
}

/// The newest saved version that parses.
#[derive(Debug)]
pub struct LastSaved {
    pub version: u64,
    pub aws_auth: AwsAuth,
    pub ledger: Ledger,
}

fn api(client: &Client) -> Api<ControllerRevision> {
    Api::namespaced(client.clone(), NAMESPACE)
}

fn name(version: impl std::fmt::Display) -> String {
    format!("kreach-{NAME}-{version}")
}

/// The part of aws-auth that a rollback restores.
pub fn content(config_map: &ConfigMap) -> ConfigMap {
    let ledger = config_map.annotations().get_key_value(ANNOTATION);
    let annotations = ledger.map(|(key, value)| BTreeMap::from([(key.clone(), value.clone())]));
    let data = config_map.data.clone().filter(|data| !data.is_empty());
    ConfigMap { metadata: ObjectMeta { annotations, ..ObjectMeta::default() }, data, ..ConfigMap::default() }
}

pub(super) fn sign(config_map: &mut ConfigMap, author: &str) {
    let signature = format!("{} {author}", digest(&content(config_map)));
    config_map.annotations_mut().insert(SIGNATURE.to_owned(), signature);
}

/// The signature, if kreach itself wrote it. A restored copy has a valid signature too, so this checks the annotation's
/// field manager.
fn signature(config_map: &ConfigMap) -> Option<&String> {
    let wrote_it = |writer: &ManagedFieldsEntry| {
        let fields = writer.fields_v1.as_ref().filter(|_| is_kreach(writer));
        fields.is_some_and(|fields| !fields.0["f:metadata"]["f:annotations"][format!("f:{SIGNATURE}")].is_null())
    };
    config_map.annotations().get(SIGNATURE).filter(|_| config_map.managed_fields().iter().any(wrote_it))
}

fn is_kreach(writer: &ManagedFieldsEntry) -> bool {
    writer.manager.as_deref() == Some(FIELD_MANAGER)
}

/// The API server records which program last changed the data, but not for whom.
fn author(config_map: &ConfigMap) -> Option<String> {
    let signature = signature(config_map).and_then(|signature| signature.split_once(' '));
    if let Some((_, author)) = signature.filter(|(signed, _)| *signed == digest(&content(config_map))) {
        return Some(author.to_owned());
    }
    let holds_data =
        |writer: &&ManagedFieldsEntry| writer.fields_v1.as_ref().is_some_and(|it| !it.0["f:data"].is_null());
    let writers = config_map.managed_fields().iter().filter(holds_data);
    // A write that only removes something is not recorded, so kreach may look like the last writer when it was not.
    let last = writers.max_by_key(|writer| (&writer.time, !is_kreach(writer))).filter(|writer| !is_kreach(writer))?;
    Some(format!("someone using {}", last.manager.as_ref()?))
}

pub(super) async fn save(client: &Client, config_map: &ConfigMap) -> Result<(), Failure> {
    let Some(version) = &config_map.metadata.resource_version else { return Ok(()) };
    let labels = Some(BTreeMap::from([(LABEL.to_owned(), "v1".to_owned())]));
    let spent = Ledger::read(config_map).ok().map(|ledger| ledger.spent.join(",")).filter(|spent| !spent.is_empty());
    let notes = [(AUTHOR, author(config_map)), (UID, config_map.uid()), (SPENT, spent)];
    let annotations = Some(notes.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect());
    let revision = ControllerRevision {
        metadata: ObjectMeta { name: Some(name(version)), labels, annotations, ..ObjectMeta::default() },
        revision: version.parse().unwrap_or_default(),
        data: Some(RawExtension(serde_json::json!(content(config_map)))),
    };
    match api(client).create(&Default::default(), &revision).await {
        Err(error) if !lost_race(&error) => Err(api_failure("save a copy of aws-auth", &error)),
        _ => Ok(()),
    }
}

pub async fn save_and_trim(client: &Client, config_map: &ConfigMap) -> Result<(), Failure> {
    save(client, config_map).await?;
    for Version { version, .. } in list(client).await?.iter().skip(KEPT) {
        let deleted = api(client).delete_opt(&name(version), &Default::default()).await;
        deleted.map_err(|error| api_failure("delete an old copy of aws-auth", &error))?;
    }
    Ok(())
}

async fn list_metadata(client: &Client) -> Result<Vec<ObjectMeta>, Failure> {
    let listed = api(client).list_metadata(&ListParams::default().labels(&format!("{LABEL}=v1"))).await;
    let listed = listed.map_err(|error| api_failure("list the copies of aws-auth", &error))?;
    Ok(listed.into_iter().map(|revision| revision.metadata).collect())
}

/// The used digests that `current` may not know of, because someone has put an older copy of aws-auth in its place.
pub async fn forgotten_digests(client: &Client, current: &ConfigMap) -> Vec<String> {
    if signature(current).is_some() {
        return Vec::new();
    }
    // A login that may only plan cannot list the copies.
    let saved = list_metadata(client).await.unwrap_or_default();
    let lists: Vec<_> = saved.into_iter().filter_map(|metadata| metadata.annotations?.remove(SPENT)).collect();
    lists.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

/// Newest first.
pub async fn list(client: &Client) -> Result<Vec<Version>, Failure> {
    let listed = list_metadata(client).await?;
    let version = |metadata: ObjectMeta| {
        let version = metadata.name?.strip_prefix(&name(""))?.parse().ok()?;
        // A copy that was restored from another cluster's backup can have a number that this one has yet to reach.
        let is_from_here = metadata.resource_version?.parse().is_ok_and(|saved_at: u64| saved_at > version);
        Some((is_from_here, Version { version, saved: metadata.creation_timestamp?.0 }))
    };
    let mut versions: Vec<_> = listed.into_iter().filter_map(version).collect();
    versions.sort_by_key(|(is_from_here, version)| std::cmp::Reverse((*is_from_here, version.version)));
    Ok(versions.into_iter().map(|(_, version)| version).collect())
}

/// Uses a list call, because the operator may list ControllerRevisions but not get them.
pub async fn find(client: &Client, version: u64) -> Result<Option<SavedVersion>, Failure> {
    let listed = api(client).list(&ListParams::default().fields(&format!("metadata.name={}", name(version)))).await;
    let mut listed = listed.map_err(|error| api_failure(&format!("read version {version} of aws-auth"), &error))?;
    Ok(listed.items.pop().map(|revision| SavedVersion {
        author: revision.annotations().get(AUTHOR).cloned(),
        uid: revision.annotations().get(UID).cloned(),
        content: revision.data.and_then(|data| serde_json::from_value(data.0).ok()),
    }))
}

pub async fn load(client: &Client, version: u64) -> Result<ConfigMap, Failure> {
    let saved = find(client, version).await?.ok_or_else(|| {
        Failure::missing(format!("no version {version} of aws-auth is saved")).with_hint("--list shows those that are")
    })?;
    saved.content.ok_or_else(|| Failure::rejected(format!("the copy of version {version} of aws-auth is damaged")))
}

pub async fn last_saved(client: &Client) -> Result<Option<LastSaved>, Failure> {
    for Version { version, .. } in list(client).await? {
        let Some(content) = find(client, version).await?.and_then(|saved| saved.content) else { continue };
        let aws_auth = AwsAuth::of(&content);
        if aws_auth.unreadable().is_none() {
            return Ok(Some(LastSaved { version, aws_auth, ledger: Ledger::read(&content).unwrap_or_default() }));
        }
    }
    Ok(None)
}
