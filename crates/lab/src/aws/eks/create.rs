//! CreateCluster, for a cluster whose API server the lab has already started.

use serde_json::json;

use super::{Eks, cluster_arn};
use crate::aws::Call;
use crate::lock;
use crate::serve::{self, Response};

impl Eks {
    /// Hides a cluster that was added, until a client creates it.
    pub fn await_creation(&self, name: &str) {
        lock(&self.uncreated).extend(lock(&self.clusters).remove_entry(name));
    }

    pub(super) fn create(&self, call: &Call) -> Option<Response> {
        if call.service != "eks" || call.request.method() != "POST" || call.segments() != ["clusters"] {
            return None;
        }
        let input = call.json();
        let name = input["name"].as_str().unwrap_or_default();
        call.authorize("CreateCluster", &cluster_arn(name)).or_else(|| {
            let Some(mut cluster) = lock(&self.uncreated).remove(name) else {
                return Some(call.error(409, "ResourceInUseException", &format!("Cannot create the cluster {name}")));
            };
            for field in ["roleArn", "resourcesVpcConfig"] {
                cluster[field] = input[field].clone();
            }
            cluster["createdAt"] = jiff::Timestamp::now().as_second().into();
            cluster["accessConfig"]["bootstrapClusterCreatorAdminPermissions"] = true.into();
            lock(&self.clusters).insert(name.to_owned(), cluster.clone());
            Some(serve::json(200, &json!({ "cluster": cluster })))
        })
    }
}
