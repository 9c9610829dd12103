//! Changes to a cluster's configuration. EKS takes one kind at a time, and carries it out over minutes.

use std::time::Duration;

use http::Method;
use kreach_net::{Backoff, Failure};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{EKS, cluster_resource};
use crate::aws::{Aws, AwsError, Operation};
use crate::path_segment;

#[derive(Debug, Clone)]
pub enum ConfigChange {
    /// Replaces the whole list. EKS reads an empty one as "everyone".
    PublicAccessCidrs(Vec<String>),
    AuthenticationMode(String),
}

#[derive(Debug, Clone)]
pub enum UpdateStart {
    Started(Update),
    /// The cluster already has this configuration.
    Needless,
    /// Another update is running, whatever the cluster's status says. Wait, read again and decide again.
    Busy,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Update {
    id: String,
    status: String,
    #[serde(default)]
    errors: Vec<UpdateError>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdateError {
    error_code: String,
    error_message: String,
}

#[derive(Deserialize)]
struct Reply {
    update: Update,
}

pub async fn update_cluster_config(aws: &Aws, name: &str, change: &ConfigChange) -> Result<UpdateStart, AwsError> {
    let mut input = match change {
        ConfigChange::PublicAccessCidrs(cidrs) => json!({ "resourcesVpcConfig": { "publicAccessCidrs": cidrs } }),
        ConfigChange::AuthenticationMode(mode) => json!({ "accessConfig": { "authenticationMode": mode } }),
    };
    // The token makes the call safe to repeat.
    input["clientRequestToken"] = uuid::Uuid::new_v4().to_string().into();
    let operation = Operation::read(EKS, "UpdateClusterConfig", cluster_resource(aws, name));
    let path = format!("/clusters/{}/update-config", path_segment(name));
    match aws.rest_json(&operation, Method::POST, &path, Some(&input)).await {
        Ok(Reply { update }) => Ok(UpdateStart::Started(update)),
        Err(error) if error.code() == Some("ResourceInUseException") => Ok(UpdateStart::Busy),
        // Only the text tells this from a refused value: both are InvalidParameterException.
        Err(AwsError::Refused(refusal)) if refusal.message.contains("already at the desired configuration") => {
            Ok(UpdateStart::Needless)
        }
        Err(error) => Err(error),
    }
}

/// Returns once the update has succeeded. Giving up after `patience` does not stop it.
pub async fn wait_for_update(aws: &Aws, name: &str, mut update: Update, patience: Duration) -> Result<(), Failure> {
    let started = Instant::now();
    let operation = Operation::read(EKS, "DescribeUpdate", cluster_resource(aws, name));
    let path = format!("/clusters/{}/updates/{}", path_segment(name), path_segment(&update.id));
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
    while update.status == "InProgress" {
        if started.elapsed() > patience {
            return Err(Failure::unreachable(format!(
                "update {} of the EKS cluster {name} is still running",
                update.id
            ))
            .with_hint("EKS carries on with it; run this again later"));
        }
        backoff.wait().await;
        update = aws.rest_json::<Reply>(&operation, Method::GET, &path, None).await?.update;
    }
    let Update { id, status, errors } = update;
    if status == "Successful" {
        return Ok(());
    }
    let causes: String =
        errors.iter().map(|error| format!("; {}: {}", error.error_code, error.error_message)).collect();
    Err(Failure::rejected(format!("update {id} of the EKS cluster {name} ended as {status}{causes}")))
}
