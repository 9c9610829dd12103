//! AKS clusters as Resource Manager writes them: whole, with an eTag, and by way of an operation.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{error, random, with_headers};
use crate::serve::{self, Request, Response, header};

const MAX_RANGES: usize = 200;

/// What the next writes meet, and how many there have been.
#[derive(Default)]
pub struct ManagedClusters {
    /// This many writes find another operation running.
    pub busy: u32,
    pub fails_updates: bool,
    /// Done to the cluster between a client's read and its next write. `None` deletes it.
    pub overtake: Option<fn(Value) -> Option<Value>>,
    pub writes: usize,
    /// The cluster of each operation that has not ended.
    operations: BTreeMap<String, String>,
}

impl ManagedClusters {
    /// A public cluster that admits everyone, and that takes run commands.
    pub fn usual(id: &str) -> Value {
        json!({
            "id": id,
            "name": id.rsplit('/').next(),
            "type": "Microsoft.ContainerService/ManagedClusters",
            "location": "westeurope",
            "eTag": random(),
            "tags": { "team": "data" },
            "properties": {
                "provisioningState": "Succeeded",
                "kubernetesVersion": "1.33",
                "agentPoolProfiles": [{ "name": "system", "count": 3 }],
                "networkProfile": { "outboundType": "loadBalancer" },
            },
        })
    }

    pub(super) fn put(&mut self, resources: &mut BTreeMap<String, Value>, id: &str, request: &Request) -> Response {
        if let Some(changed) = self.overtake.take().and_then(|overtake| overtake(resources.remove(id)?)) {
            resources.entry(id.to_owned()).or_insert(changed)["eTag"] = random().into();
        }
        let mut cluster: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let current = resources.get(id);
        // Without the header, a cluster that has been deleted is made anew.
        if header(request, "if-match").is_some_and(|etag| current.is_none_or(|current| current["eTag"] != etag)) {
            return error(412, "PreconditionFailed", "The eTag does not match.");
        } else if let Some(refusal) = refusal(&cluster) {
            return error(400, "InvalidParameter", refusal);
        } else if self.busy > 0 || self.operations.values().any(|cluster| cluster == id) {
            self.busy = self.busy.saturating_sub(1);
            return error(409, "OperationNotAllowed", "Operation is not allowed: another is in progress.");
        }
        cluster["eTag"] = random().into();
        cluster["properties"]["provisioningState"] = "Updating".into();
        let operation = random();
        let url = format!(
            "https://{}/operations/{operation}?api-version=2017-08-31",
            header(request, "host").unwrap_or_default()
        );
        let reply = with_headers(serve::json(200, &cluster), [("azure-asyncoperation", &url), ("retry-after", "0")]);
        resources.insert(id.to_owned(), cluster);
        self.operations.insert(operation, id.to_owned());
        self.writes += 1;
        reply
    }

    /// An operation ends when it is first asked about. The cluster shows what was asked for even if that failed.
    pub(super) fn finish(&mut self, resources: &mut BTreeMap<String, Value>, operation: &str) -> Option<Value> {
        let cluster = resources.get_mut(&self.operations.remove(operation)?)?;
        let status = if self.fails_updates { "Failed" } else { "Succeeded" };
        cluster["properties"]["provisioningState"] = status.into();
        let error =
            self.fails_updates.then(|| json!({ "code": "InternalOperationError", "message": "Internal error." }));
        Some(json!({ "status": status, "error": error }))
    }
}

fn refusal(cluster: &Value) -> Option<&'static str> {
    let access = &cluster["properties"]["apiServerAccessProfile"];
    let ranges = access["authorizedIPRanges"].as_array().map_or(&[][..], Vec::as_slice);
    let mut tag_names = cluster["tags"].as_object().into_iter().flat_map(|tags| tags.keys());
    if !cluster["location"].is_string() || !cluster["properties"]["agentPoolProfiles"].is_array() {
        Some("A write must hold the whole cluster.")
    } else if tag_names.any(|name| name.contains(['<', '>', '%', '&', '\\', '?', '/'])) {
        Some("A tag's name has reserved characters.")
    } else if !ranges.is_empty() && access["enablePrivateCluster"] == true {
        Some("A private cluster takes no authorized IP ranges.")
    } else {
        (ranges.len() > MAX_RANGES).then_some("There are too many authorized IP ranges.")
    }
}
