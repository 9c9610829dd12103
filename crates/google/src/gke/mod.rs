//! GKE: describing and listing clusters, and changing who their endpoints admit.

mod cluster;
mod name;

use std::time::Duration;

pub use cluster::{AuthorizedNetworks, CidrBlock, Cluster};
use http::Method;
use kreach_net::{Backoff, Failure};
pub use name::ClusterName;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Google;
use crate::call::Call;
use crate::error::{CallError, Purpose};
use crate::name::checked;
use crate::projects::Project;
use crate::properties::endpoint;

const API: &str = "container";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Listing {
    pub clusters: Vec<Cluster>,
    /// If there are any, the list is only a part.
    missing_zones: Vec<String>,
}

impl Listing {
    pub fn check_is_whole(&self) -> Result<(), Failure> {
        match &self.missing_zones[..] {
            [] => Ok(()),
            zones => {
                Err(Failure::unreachable(format!("GKE could not list {}", zones.join(", "))).with_hint("try again"))
            }
        }
    }
}

pub async fn describe(google: &Google, name: &ClusterName) -> Result<Cluster, Failure> {
    let purpose = Purpose { action: format!("read the GKE cluster {name}"), needs: "container.clusters.get" };
    let cluster: Cluster = google.call(&purpose, Call::get(API, url(&name.to_string())?)).await?;
    // Every member may be left out, so any JSON at all would read as a cluster with an open endpoint.
    if cluster.name != name.name {
        return Err(Failure::invalid(format!("cannot {}: the reply is not from GKE", purpose.action)));
    }
    Ok(cluster)
}

/// A project in which GKE is turned off has no clusters. That it is off in another project tells nothing.
pub async fn list(google: &Google, project: &Project) -> Result<Listing, Failure> {
    let id = checked("project", &project.project_id)?;
    let purpose = Purpose { action: format!("list the GKE clusters of {id}"), needs: "container.clusters.list" };
    match google.call(&purpose, Call::get(API, url(&format!("projects/{id}/locations/-/clusters"))?)).await {
        Err(error) if error.disabled_in() == Some(project.number()) => Ok(Listing::default()),
        listing => Ok(listing?),
    }
}

/// Starts to replace the list, unless the cluster has changed since `etag` was read. Gives the operation's name.
pub async fn set_authorized_networks(
    google: &Google,
    name: &ClusterName,
    etag: &str,
    networks: &AuthorizedNetworks,
) -> Result<String, CallError> {
    let purpose = Purpose { action: format!("update the GKE cluster {name}"), needs: "container.clusters.update" };
    if etag.is_empty() {
        let message = format!("GKE gave no etag for {name}, so a write could undo others' changes");
        return Err(Failure::rejected(message).into());
    }
    let desired = json!({ "ipEndpointsConfig": { "authorizedNetworksConfig": networks } });
    let body = json!({ "update": { "etag": etag, "desiredControlPlaneEndpointsConfig": desired } });
    let operation: Value =
        google.call(&purpose, Call::get(API, url(&name.to_string())?).with(Method::PUT, body)).await?;
    Ok(checked("operation", operation["name"].as_str().unwrap_or_default())?)
}

/// Fails unless the operation ends well within `patience`.
pub async fn wait_for(google: &Google, name: &ClusterName, operation: &str, patience: Duration) -> Result<(), Failure> {
    let purpose = Purpose { action: format!("follow the update of {name}"), needs: "container.operations.get" };
    let url = url(&format!("projects/{}/locations/{}/operations/{operation}", name.project, name.location))?;
    let started = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
    loop {
        let state: Value = google.call(&purpose, Call::get(API, url.clone())).await?;
        let complaints = [&state["error"]["message"], &state["statusMessage"]];
        match complaints.into_iter().filter_map(Value::as_str).find(|text| !text.is_empty()) {
            Some(why) if state["status"] == "DONE" => {
                return Err(Failure::rejected(format!("the update of {name} failed: {why}")));
            }
            None if state["status"] == "DONE" => return Ok(()),
            _ if started.elapsed() >= patience => {
                return Err(Failure::unreachable(format!("the update of {name} is still running"))
                    .with_hint("run this again to carry on from here, with a longer --wait if need be"));
            }
            _ => backoff.wait().await,
        }
    }
}

fn url(path: &str) -> Result<String, Failure> {
    Ok(format!("{}v1/{path}", endpoint(API, "")?))
}
