//! Compute Engine: an instance's metadata and host keys, and the addresses of Cloud NAT.

use std::fmt;
use std::net::IpAddr;

use http::Method;
use kreach_cloud::items;
use kreach_net::{Failure, FailureKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Google;
use crate::call::Call;
use crate::error::{CallError, Purpose};
use crate::name::{checked, query};
use crate::properties::endpoint;

const API: &str = "compute";
const NAT_ADDRESS_LISTS: [&str; 4] =
    ["autoAllocatedNatIps", "userAllocatedNatIps", "drainAutoAllocatedNatIps", "drainUserAllocatedNatIps"];

#[derive(Debug, Clone)]
pub struct InstanceName {
    pub project: String,
    pub zone: String,
    pub name: String,
}

impl InstanceName {
    pub fn new(project: &str, zone: &str, name: &str) -> Result<Self, Failure> {
        Ok(Self {
            project: checked("project", project)?,
            zone: checked("zone", zone)?,
            name: checked("instance", name)?,
        })
    }

    pub fn region(&self) -> &str {
        region_of(&self.zone)
    }

    fn path(&self) -> String {
        format!("{}/zones/{}/instances/{}", self.project, self.zone, self.name)
    }
}

impl fmt::Display for InstanceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.project, self.zone)
    }
}

/// `location` is a zone, such as europe-west1-b, or a region.
pub fn region_of(location: &str) -> &str {
    location.rsplit_once('-').filter(|(region, _)| region.contains('-')).map_or(location, |(region, _)| region)
}

#[derive(Debug, Clone, Deserialize)]
pub struct Instance {
    /// A number that an instance which is made again does not get back.
    pub id: String,
    #[serde(default)]
    pub metadata: Metadata,
}

/// It may hold secrets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    fingerprint: String,
    items: Vec<Value>,
}

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.items.iter().find(|item| item["key"] == key)?["value"].as_str()
    }

    /// An empty value removes the key.
    pub fn set(&mut self, key: &str, value: &str) {
        self.items.retain(|item| item["key"] != key);
        self.items.extend((!value.is_empty()).then(|| json!({ "key": key, "value": value })));
    }
}

/// A gateway of Cloud NAT.
pub struct Nat {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// Google gives it more addresses as it needs them.
    pub is_automatic: bool,
}

pub async fn instance(google: &Google, name: &InstanceName) -> Result<Instance, Failure> {
    let purpose = Purpose { action: format!("read the instance {name}"), needs: "compute.instances.get" };
    Ok(get(google, &purpose, &name.path()).await?)
}

/// What the project's instances take unless they have their own.
pub async fn project_metadata(google: &Google, project: &str) -> Result<Metadata, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Project {
        #[serde(default)]
        common_instance_metadata: Metadata,
    }
    let purpose = Purpose { action: format!("read the project {project}"), needs: "compute.projects.get" };
    Ok(get::<Project>(google, &purpose, project).await?.common_instance_metadata)
}

/// Each as `TYPE BASE64`. There are none if the instance publishes none, or the caller may not see them.
pub async fn host_keys(google: &Google, name: &InstanceName) -> Result<Vec<String>, Failure> {
    let purpose =
        Purpose { action: format!("read the host keys of {name}"), needs: "compute.instances.getGuestAttributes" };
    let path = format!("{}/getGuestAttributes?{}", name.path(), query(&[("queryPath", "hostkeys/")]));
    let attributes: Value = match get(google, &purpose, &path).await {
        Err(error) if error.status.is_some() && error.failure.kind != FailureKind::Unreachable => return Ok(Vec::new()),
        attributes => attributes?,
    };
    let first_word = |text: &Value| Some(text.as_str()?.split_whitespace().next()?.to_owned());
    let line = |item: &Value| Some(format!("{} {}", first_word(&item["key"])?, first_word(&item["value"])?));
    Ok(attributes["queryValue"]["items"].as_array().into_iter().flatten().filter_map(line).collect())
}

/// Replaces all of it, unless it has changed since it was read. Returns once the change is made.
pub async fn set_metadata(google: &Google, name: &InstanceName, metadata: &Metadata) -> Result<(), CallError> {
    let purpose = Purpose {
        action: format!("change the SSH keys of {name}"),
        needs: "compute.instances.setMetadata and iam.serviceAccounts.actAs, or the instance needs OS Login",
    };
    let post = |path: String, body| Ok::<_, Failure>(Call::get(API, url(&path)?).with(Method::POST, body));
    let mut operation: Value =
        google.call(&purpose, post(format!("{}/setMetadata", name.path()), json!(metadata))?).await?;
    while operation["status"] != "DONE" {
        let id = checked("operation", operation["name"].as_str().unwrap_or_default())?;
        let path = format!("{}/zones/{}/operations/{id}/wait", name.project, name.zone);
        operation = google.call(&purpose, post(path, json!({}))?).await?;
    }
    match operation["error"]["errors"][0]["message"].as_str() {
        Some(why) => Err(Failure::denied(format!("cannot {}: {why}", purpose.action)).into()),
        None => Ok(()),
    }
}

/// `network` is `projects/P/global/networks/N`, whose project differs from the cluster's in a Shared VPC.
pub async fn nats(google: &Google, network: &str, region: &str) -> Result<Vec<Nat>, Failure> {
    let project = checked("project", network.split('/').nth(1).unwrap_or_default())?;
    let routers = format!("{project}/regions/{}/routers", checked("region", region)?);
    let purpose = Purpose {
        action: format!("read the routers of {network}"),
        needs: "compute.routers.list and compute.routers.get",
    };
    let mut nats = Vec::new();
    let mut token = String::new();
    loop {
        let page: Value = get(google, &purpose, &format!("{routers}?{}", query(&[("pageToken", &token)]))).await?;
        let is_on_it = |router: &&Value| router["network"].as_str().is_some_and(|url| url.ends_with(network));
        for router in items(&page["items"]).filter(is_on_it).filter(|router| router["nats"].is_array()) {
            let name = checked("router", router["name"].as_str().unwrap_or_default())?;
            let status: Value = get(google, &purpose, &format!("{routers}/{name}/getRouterStatus")).await?;
            nats.extend(items(&status["result"]["natStatus"]).map(|nat| nat_of(&name, router, nat)));
        }
        match page["nextPageToken"].as_str() {
            Some(next) if !next.is_empty() => next.clone_into(&mut token),
            _ => return Ok(nats),
        }
    }
}

fn nat_of(router_name: &str, router: &Value, status: &Value) -> Nat {
    let listed = NAT_ADDRESS_LISTS.into_iter().flat_map(|list| items(&status[list]));
    let is_automatic = |nat: &Value| nat["name"] == status["name"] && nat["natIpAllocateOption"] == "AUTO_ONLY";
    Nat {
        name: format!("{router_name}/{}", status["name"].as_str().unwrap_or_default()),
        addresses: listed.filter_map(|address| address.as_str()?.parse().ok()).collect(),
        is_automatic: items(&router["nats"]).any(is_automatic),
    }
}

fn url(path: &str) -> Result<String, Failure> {
    Ok(format!("{}projects/{path}", endpoint(API, "compute/v1/")?))
}

async fn get<T: DeserializeOwned>(google: &Google, purpose: &Purpose<'_>, path: &str) -> Result<T, CallError> {
    google.call(purpose, Call::get(API, url(path)?)).await
}
