//! An AKS cluster as Resource Manager describes it. The whole document is kept, because an update sends it back.

use std::collections::BTreeMap;

use kreach_net::Failure;
use serde_json::{Value, json};

use crate::azure::ResourceId;
use crate::items;

#[derive(Clone)]
pub struct Cluster {
    pub id: ResourceId,
    pub(super) document: Value,
}

impl Cluster {
    pub(super) fn new(document: Value) -> Result<Self, Failure> {
        let id = document["id"].as_str().filter(|_| document["properties"].is_object()).unwrap_or_default().parse();
        Ok(Self { id: id.map_err(|_| Failure::invalid("Azure's reply does not describe an AKS cluster"))?, document })
    }

    pub fn location(&self) -> &str {
        self.document["location"].as_str().unwrap_or_default()
    }

    /// The description shows what was last asked for. That is in force only once this is `Succeeded`.
    pub fn provisioning_state(&self) -> &str {
        self.document["properties"]["provisioningState"].as_str().unwrap_or_default()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.provisioning_state(), "Failed" | "Canceled")
    }

    pub fn is_private(&self) -> bool {
        self.access()["enablePrivateCluster"] == true
    }

    /// `Enabled`, `Disabled` or `SecuredByPerimeter`.
    pub fn public_network_access(&self) -> &str {
        self.document["properties"]["publicNetworkAccess"].as_str().unwrap_or("Enabled")
    }

    pub fn has_vnet_integration(&self) -> bool {
        self.access()["enableVnetIntegration"] == true
    }

    /// `az aks command invoke` then reaches the API server from anywhere, by way of Resource Manager.
    pub fn takes_run_command(&self) -> bool {
        self.access()["disableRunCommand"] != true
    }

    /// With none, everyone is admitted.
    pub fn authorized_ranges(&self) -> Vec<&str> {
        items(&self.access()["authorizedIPRanges"]).filter_map(Value::as_str).collect()
    }

    pub fn set_authorized_ranges(&mut self, ranges: &[String]) {
        let mut access = self.access().as_object().cloned().unwrap_or_default();
        access.insert("authorizedIPRanges".to_owned(), json!(ranges));
        self.document["properties"]["apiServerAccessProfile"] = access.into();
    }

    pub fn tags(&self) -> BTreeMap<String, String> {
        let tags = self.document["tags"].as_object().into_iter().flatten();
        tags.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
    }

    pub fn set_tags(&mut self, tags: &BTreeMap<String, String>) {
        self.document["tags"] = json!(tags);
    }

    fn access(&self) -> &Value {
        &self.document["properties"]["apiServerAccessProfile"]
    }
}
