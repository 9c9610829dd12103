//! AKS: reading and listing clusters, their kubeconfigs, and who their endpoints admit.

mod cluster;
mod egress;
mod update;

use base64::prelude::*;
pub use cluster::Cluster;
pub use egress::{Egress, egress};
use http::Method;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;
pub use update::{Update, update};

use super::request::CallContext;
use super::{Azure, ResourceId, Subscription};

pub const KIND: &str = "Microsoft.ContainerService/managedClusters";
/// The application that Entra issues cluster tokens for, in every cloud.
pub const SERVER_APPLICATION: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
const API_VERSION: &str = "2025-05-01";

/// On a cluster with local accounts the result holds a credential. With `admin`, it always does.
pub async fn kubeconfig(azure: &Azure, cluster: &ResourceId, admin: bool) -> Result<SecretSlice<u8>, Failure> {
    #[derive(Deserialize)]
    struct Reply {
        kubeconfigs: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        value: SecretString,
    }
    let (kind, format) = if admin { ("Admin", "") } else { ("User", "&format=exec") };
    let purpose = CallContext {
        action: format!("get the kubeconfig of the AKS cluster {}", cluster.name()),
        role: &format!("the Azure Kubernetes Service Cluster {kind} Role on {cluster}"),
    };
    let rest = format!("/listCluster{kind}Credential?api-version={API_VERSION}{format}");
    let reply: Reply = azure.manage(&purpose, Method::POST, cluster, &rest).await?;
    let decoded = reply.kubeconfigs.first().and_then(|entry| BASE64_STANDARD.decode(entry.value.expose_secret()).ok());
    decoded.map(Into::into).ok_or_else(|| Failure::invalid(format!("cannot {}: the reply holds none", purpose.action)))
}

pub async fn describe(azure: &Azure, cluster: &ResourceId) -> Result<Cluster, Failure> {
    let role = &format!("the Reader role on {cluster}");
    let purpose = CallContext { action: format!("read the AKS cluster {}", cluster.name()), role };
    Cluster::new(azure.manage(&purpose, Method::GET, cluster, &format!("?api-version={API_VERSION}")).await?)
}

/// Resource Manager leaves out those that the caller may not read, and does not say so.
pub async fn list(azure: &Azure, subscription: &Subscription) -> Result<Vec<Cluster>, Failure> {
    let action = format!("list the AKS clusters of {}", subscription.id);
    let path = format!("{}/providers/{KIND}?api-version={API_VERSION}", subscription.path());
    let found = azure.list(&CallContext { action, role: "the Reader role" }, &subscription.account, &path).await?;
    found.into_iter().map(Cluster::new).collect()
}
