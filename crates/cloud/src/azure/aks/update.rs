//! Sends a changed cluster back, and follows the operation that this starts.

use std::time::Duration;

use http::header::{CONTENT_TYPE, IF_MATCH};
use http::{Request, StatusCode};
use kreach_net::{Backoff, Failure};
use serde_json::Value;
use tokio::time::Instant;

use super::{API_VERSION, Cluster};
use crate::azure::error::Refusal;
use crate::azure::request::{CallContext, built};
use crate::azure::{Account, Azure};
use crate::header;

const ROLE: &str = "the Azure Kubernetes Service Contributor Role, and the Network Contributor role on any subnet or address of your own that the cluster uses";

pub struct Update {
    account: Account,
    name: String,
    operation_url: Option<String>,
}

/// `None` if the cluster has changed or gone since it was read, or is changing now.
pub async fn update(azure: &Azure, cluster: &Cluster) -> Result<Option<Update>, Failure> {
    let name = cluster.id.name().to_owned();
    // With no precondition, this would create a cluster that has been deleted.
    let etag = cluster.document["eTag"].as_str().filter(|etag| !etag.is_empty()).ok_or_else(|| {
        Failure::rejected(format!("Azure gave no eTag for {name}, so writing it back could undo others' changes"))
    })?;
    let url = format!("{}{}?api-version={API_VERSION}", azure.cloud.resource_manager, cluster.id.path());
    let request = Request::put(url).header(IF_MATCH, etag).header(CONTENT_TYPE, "application/json");
    let request = built(request.body(cluster.document.to_string().into()))?;
    let account = Account::Subscription(cluster.id.subscription().to_owned());
    let reply = azure.authorized(azure.cloud.resource_manager_audience(), account.clone(), request).await?;
    match reply.status() {
        StatusCode::CONFLICT | StatusCode::PRECONDITION_FAILED => Ok(None),
        status if status.is_success() => {
            let operation_url = header::text(reply.headers(), "azure-asyncoperation").map(str::to_owned);
            Ok(Some(Update { account, name, operation_url }))
        }
        _ => Err(Refusal::read(&reply, &[]).explain(&format!("update the AKS cluster {name}"), ROLE)),
    }
}

impl Update {
    /// Fails unless it ends well within `patience`.
    pub async fn wait(&self, azure: &Azure, patience: Duration) -> Result<(), Failure> {
        let Some(url) = &self.operation_url else { return Ok(()) };
        let name = &self.name;
        let purpose = CallContext { action: format!("follow the update of {name}"), role: ROLE };
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
        loop {
            let operation: Value = purpose.json(&azure.follow(&self.account, url).await?)?;
            match operation["status"].as_str() {
                Some("Succeeded") => return Ok(()),
                Some(status @ ("Failed" | "Canceled")) => {
                    let why = operation["error"]["message"].as_str().unwrap_or(status);
                    return Err(Failure::rejected(format!("the update of {name} failed: {why}")));
                }
                _ if started.elapsed() >= patience => {
                    return Err(Failure::unreachable(format!("the update of {name} is still running"))
                        .with_hint("run this again to carry on from here, with a longer --wait if need be"));
                }
                _ => backoff.wait().await,
            }
        }
    }
}
