//! Reads and writes the ConfigMap. Every write is conditional on the version that was read.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_k8s::{api_failure, lost_race};
use kreach_net::Failure;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};

use super::{AwsAuth, FIELD_MANAGER, Ledger, NAME, NAMESPACE, history};

/// The API server's limits, less room for the node roles that EKS must still be able to add.
const MAX_DATA_BYTES: usize = (1024 - 32) << 10;
const MAX_ANNOTATION_BYTES: usize = (256 - 8) << 10;

pub fn api(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), NAMESPACE)
}

/// A missing ConfigMap is an empty one with no resourceVersion.
pub async fn read(client: &Client) -> Result<ConfigMap, Failure> {
    let found = api(client).get_opt(NAME).await.map_err(|error| api_failure("read kube-system/aws-auth", &error))?;
    Ok(found.unwrap_or_else(|| ConfigMap {
        metadata: ObjectMeta { name: Some(NAME.into()), namespace: Some(NAMESPACE.into()), ..ObjectMeta::default() },
        ..ConfigMap::default()
    }))
}

/// `current` with other content.
pub fn successor(current: &ConfigMap, aws_auth: &AwsAuth, ledger: &Ledger) -> ConfigMap {
    let mut next = ConfigMap { data: Some(aws_auth.data.clone()), ..current.clone() };
    ledger.write(&mut next);
    next
}

/// Says which limit `next` comes too near. Shrinking is always allowed.
pub fn too_large(current: &ConfigMap, next: &ConfigMap) -> Option<String> {
    let bytes = |map: &BTreeMap<String, String>| map.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
    let data = |config_map: &ConfigMap| config_map.data.as_ref().map_or(0, bytes);
    let data_after = data(next);
    let notes_after = bytes(next.annotations());
    if data_after > MAX_DATA_BYTES.max(data(current)) {
        Some(format!("aws-auth would hold {} KiB, too near the 1 MiB that a ConfigMap can hold", data_after >> 10))
    } else if notes_after > MAX_ANNOTATION_BYTES.max(bytes(current.annotations())) {
        Some(format!("aws-auth's annotations would hold {} KiB, too near their limit of 256 KiB", notes_after >> 10))
    } else {
        None
    }
}

/// Saves `current`, then replaces it. `None` if someone else wrote first, and nothing was changed.
pub async fn write(
    client: &Client,
    current: &ConfigMap,
    next: &ConfigMap,
    author: &str,
) -> Result<Option<ConfigMap>, Failure> {
    history::save(client, current).await?;
    let mut next = next.clone();
    history::sign(&mut next, author);
    let parameters = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    let written = match current.metadata.resource_version {
        Some(_) => api(client).replace(NAME, &parameters, &next).await,
        None => api(client).create(&parameters, &next).await,
    };
    match written {
        Ok(written) => {
            // Save the new version too, so that a later manual edit can be rolled back without undoing this change. A
            // failure here is not an error: the change is written, and may have removed the caller's own permissions.
            if let Err(failure) = history::save_and_trim(client, &written).await {
                tracing::warn!("{}", failure.one_line());
            }
            Ok(Some(written))
        }
        Err(error) if lost_race(&error) => Ok(None),
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        Err(error) => Err(api_failure("write kube-system/aws-auth", &error)),
    }
}
