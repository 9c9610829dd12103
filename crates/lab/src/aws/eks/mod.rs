//! A stand-in for EKS in front of a real API server, which then accepts EKS tokens.

mod access;
mod aws_auth;
mod create;
mod in_moto;
mod login;
mod token;
mod updates;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use access::AccessEntries;
pub use aws_auth::{AwsAuthLogins, yaml_as_go_reads_it};
use futures_util::future::BoxFuture;
pub use in_moto::CreatedInMoto;
use serde_json::{Value, json};
pub use updates::Updates;

use super::{ACCOUNT, Call, Cloud, Keys, REGION, Service};
use crate::serve::{self, Response};
use crate::{Authenticator, Cluster, User, lock};

#[derive(Default)]
pub struct Eks {
    /// Each cluster as DescribeCluster gives it.
    pub clusters: Mutex<HashMap<String, Value>>,
    pub updates: Mutex<Updates>,
    uncreated: Mutex<HashMap<String, Value>>,
    authenticators: Mutex<Vec<Arc<Authenticator>>>,
}

impl Eks {
    pub fn start(cloud: &Cloud) -> Arc<Self> {
        let eks = Arc::new(Self::default());
        cloud.serve(eks.clone());
        eks
    }

    /// Makes `cluster` known as `name`, active and private only.
    pub fn add_cluster(&self, name: &str, cluster: &Cluster) {
        let description = json!({
            "name": name,
            "arn": cluster_arn(name),
            "status": "ACTIVE",
            "version": "1.34",
            "endpoint": cluster.url(),
            "certificateAuthority": { "data": cluster.ca_base64() },
            "resourcesVpcConfig": { "endpointPublicAccess": false, "endpointPrivateAccess": true, "publicAccessCidrs": [] },
            "accessConfig": { "authenticationMode": "CONFIG_MAP" },
        });
        lock(&self.clusters).insert(name.to_owned(), description);
    }

    /// Lets `cluster` accept tokens signed for `name`, as whichever user `map` gives for the signer.
    pub fn accept_tokens(
        &self,
        cloud: &Cloud,
        name: &str,
        cluster: &Cluster,
        map: impl Fn(&Keys) -> Option<User> + Send + Sync + 'static,
    ) {
        let account = cloud.account.clone();
        let name = name.to_owned();
        let authenticator: Arc<Authenticator> = Arc::new(move |text: &str| map(&token::verify(text, &name, &account)?));
        cluster.authenticate_with(&authenticator);
        lock(&self.authenticators).push(authenticator);
    }

    fn describe(&self, call: &Call) -> Option<Response> {
        let segments = call.segments();
        let ("eks", "GET", [clusters, name]) = (&*call.service, call.request.method().as_str(), &segments[..]) else {
            return None;
        };
        if clusters != "clusters" {
            return None;
        }
        call.authorize("DescribeCluster", &cluster_arn(name)).or_else(|| {
            Some(match lock(&self.clusters).get(name).filter(|_| call.region == REGION) {
                Some(cluster) => serve::json(200, &json!({ "cluster": with_nulls(cluster.clone()) })),
                None => call.error(404, "ResourceNotFoundException", &format!("No cluster found for name: {name}.")),
            })
        })
    }
}

/// The protocol lets a service write null for a member that has no value.
fn with_nulls(mut cluster: Value) -> Value {
    for member in ["tags", "kubernetesNetworkConfig", "outpostConfig"] {
        cluster[member] = cluster[member].take();
    }
    cluster
}

/// Who signed `token`, if a cluster with this name or id would accept it.
pub fn signer(cloud: &Cloud, cluster: &str, token: &str) -> Option<Keys> {
    token::verify(token, cluster, &cloud.account)
}

/// Every signer is an administrator named by their ARN.
pub fn everyone_is_admin(keys: &Keys) -> Option<User> {
    Some(User { name: keys.arn.clone(), groups: vec!["system:masters".to_owned()], arn: Some(keys.arn.clone()) })
}

pub fn cluster_arn(name: &str) -> String {
    format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}")
}

impl Service for Eks {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move { self.describe(call).or_else(|| self.change(call)).or_else(|| self.create(call)) })
    }
}
