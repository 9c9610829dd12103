//! GKE: describes and lists clusters, and changes their authorized networks by way of an operation.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::call::{Call, denied, error, invalid, ok};
use super::{Google, PROJECT, Projects, REGION, random};
use crate::serve::{self, Response};
use crate::{Authenticator, Cluster, User, lock};

const NETWORKS: &str = "/controlPlaneEndpointsConfig/ipEndpointsConfig/authorizedNetworksConfig";
const MAX_BLOCKS: usize = 50;

#[derive(Default)]
pub struct Gke {
    pub faults: Mutex<Faults>,
    state: Mutex<State>,
}

/// Each list names projects.
#[derive(Default)]
pub struct Faults {
    pub denied: Vec<&'static str>,
    pub turned_off: Vec<&'static str>,
    /// The error says that GKE is off in another project, as it does for a quota project.
    pub turned_off_elsewhere: Vec<&'static str>,
    pub missing_a_zone: Vec<&'static str>,
    /// This many updates find another operation running.
    pub busy: u32,
    pub fails_updates: bool,
    /// Done to the cluster between a client's read and its next update. `None` deletes it.
    pub overtake: Option<fn(Value) -> Option<Value>>,
}

#[derive(Default)]
struct State {
    /// By project and name.
    clusters: BTreeMap<(String, String), Value>,
    /// Each takes effect when it is first asked about.
    operations: HashMap<String, ((String, String), Value)>,
    updates: usize,
    authenticators: Vec<Arc<Authenticator>>,
}

impl Google {
    /// Adds a private cluster that stands for a real one, in which every Google login is an administrator.
    pub fn add_cluster(&self, name: &str, cluster: &Cluster) {
        let services = Arc::downgrade(&self.services);
        let authenticator: Arc<Authenticator> = Arc::new(move |token| {
            Some(User {
                name: services.upgrade()?.oauth.username(token)?,
                groups: vec!["system:masters".into()],
                arn: None,
            })
        });
        cluster.authenticate_with(&authenticator);
        lock(&self.gke.state).authenticators.push(authenticator);
        self.gke.change(PROJECT, name, |described| {
            described["masterAuth"] = json!({ "clusterCaCertificate": cluster.ca_base64() });
            described["endpoint"] = cluster.host_and_port().into();
            described["controlPlaneEndpointsConfig"]["ipEndpointsConfig"] =
                json!({ "enabled": true, "privateEndpoint": cluster.host_and_port() });
        });
    }
}

impl Gke {
    /// A cluster that is new is in [`REGION`], and its public endpoint admits everyone.
    pub fn change(&self, project: &str, name: &str, change: impl FnOnce(&mut Value)) {
        let new = json!({
            "name": name, "location": REGION, "zone": REGION, "status": "RUNNING", "endpoint": "203.0.113.9",
            "currentMasterVersion": "1.33.1-gke.1",
            "networkConfig": { "network": format!("projects/{project}/global/networks/main") },
            "controlPlaneEndpointsConfig": {
                "dnsEndpointConfig": { "endpoint": format!("gke-{name}.{REGION}.gke.goog") },
                "ipEndpointsConfig": {
                    "enabled": true, "enablePublicEndpoint": true, "publicEndpoint": "203.0.113.9",
                    "authorizedNetworksConfig": {},
                },
            },
        });
        let mut state = lock(&self.state);
        let cluster = state.clusters.entry((project.to_owned(), name.to_owned())).or_insert(new);
        change(cluster);
        cluster["etag"] = random().into();
    }

    pub fn set_networks(&self, project: &str, name: &str, networks: Value) {
        self.change(project, name, |cluster| set_networks(cluster, networks));
    }

    /// Null if there is no such cluster in [`PROJECT`].
    pub fn networks(&self, name: &str) -> Value {
        let state = lock(&self.state);
        let cluster = state.clusters.get(&(PROJECT.to_owned(), name.to_owned()));
        cluster.and_then(|cluster| cluster.pointer(NETWORKS)).cloned().unwrap_or_default()
    }

    pub fn updates(&self) -> usize {
        lock(&self.state).updates
    }

    pub(super) fn answer(&self, call: &Call, projects: &Projects) -> Option<Response> {
        let ["v1", "projects", project, "locations", location, rest @ ..] = &call.path()[..] else { return None };
        let mut faults = lock(&self.faults);
        let Some(number) = projects.number(project).filter(|_| !faults.denied.contains(project)) else {
            return Some(denied("container.clusters.get"));
        };
        if faults.turned_off.contains(project) || faults.turned_off_elsewhere.contains(project) {
            return Some(turned_off_in(if faults.turned_off.contains(project) { number } else { 7 }));
        }
        let mut state = lock(&self.state);
        let key = |name: &str| ((*project).to_owned(), name.to_owned());
        match (&*call.method, rest) {
            ("GET", ["clusters"]) => {
                let own = state.clusters.iter().filter(|((owner, _), _)| owner == project).map(|(_, cluster)| cluster);
                let mut listing = json!({ "clusters": own.collect::<Vec<_>>() });
                if faults.missing_a_zone.contains(project) {
                    listing["missingZones"] = json!(["us-east1-b"]);
                }
                Some(ok(&without_defaults(listing)))
            }
            ("GET", ["clusters", name]) => state.clusters.get(&key(name)).filter(|_| *location == REGION).map(ok),
            ("PUT", ["clusters", name]) => state.update(key(name), &call.body["update"], &mut faults),
            ("GET", ["operations", id]) => {
                let (key, networks) = state.operations.remove(*id)?;
                if faults.fails_updates {
                    return Some(ok(&json!({ "name": id, "status": "DONE", "statusMessage": "Internal error." })));
                }
                let cluster = state.clusters.get_mut(&key)?;
                set_networks(cluster, networks);
                cluster["etag"] = random().into();
                Some(ok(&json!({ "name": id, "status": "DONE" })))
            }
            _ => None,
        }
    }
}

impl State {
    fn update(&mut self, key: (String, String), update: &Value, faults: &mut Faults) -> Option<Response> {
        if let Some(overtake) = faults.overtake.take() {
            let mut changed = overtake(self.clusters.remove(&key)?)?;
            changed["etag"] = random().into();
            self.clusters.insert(key.clone(), changed);
        }
        let cluster = self.clusters.get(&key)?;
        let networks = &update["desiredControlPlaneEndpointsConfig"]["ipEndpointsConfig"]["authorizedNetworksConfig"];
        let blocks = networks["cidrBlocks"].as_array().map_or(&[][..], Vec::as_slice);
        let is_ipv4 =
            |block: &Value| block["cidrBlock"].as_str().is_some_and(|it| it.contains('/') && !it.contains(':'));
        if !networks.is_object() || blocks.len() > MAX_BLOCKS || !blocks.iter().all(is_ipv4) {
            return Some(invalid("The authorized networks are not valid."));
        } else if networks["enabled"] != true && !blocks.is_empty() {
            return Some(invalid("Cannot use cidr_blocks when authorized networks are disabled."));
        } else if update["etag"].is_string() && update["etag"] != cluster["etag"] {
            return Some(error(409, "ABORTED", "The etag does not match."));
        } else if let Some(left) = faults.busy.checked_sub(1) {
            faults.busy = left;
            return Some(error(400, "FAILED_PRECONDITION", "Cluster is running incompatible operation operation-1."));
        }
        // The list is replaced, and a switch that is left out stays as it is.
        let mut merged = json!({});
        for switch in ["gcpPublicCidrsAccessEnabled", "privateEndpointEnforcementEnabled"] {
            merged[switch] =
                networks.get(switch).or(cluster.pointer(NETWORKS)?.get(switch)).cloned().unwrap_or_default();
        }
        merged["enabled"] = networks["enabled"].clone();
        merged["cidrBlocks"] = blocks.into();
        let id = format!("operation-{}", random());
        self.operations.insert(id.clone(), (key, merged));
        self.updates += 1;
        Some(ok(&json!({ "name": id, "status": "RUNNING", "zone": REGION, "operationType": "UPDATE_CLUSTER" })))
    }
}

fn set_networks(cluster: &mut Value, networks: Value) {
    let networks = without_defaults(networks);
    cluster["masterAuthorizedNetworksConfig"] = networks.clone();
    cluster["controlPlaneEndpointsConfig"]["ipEndpointsConfig"]["authorizedNetworksConfig"] = networks;
}

fn without_defaults(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| ![Value::Null, json!(false), json!([])].contains(value));
    }
    object
}

fn turned_off_in(project_number: usize) -> Response {
    let detail = json!({
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": "SERVICE_DISABLED",
        "metadata": { "consumer": format!("projects/{project_number}"), "service": "container.googleapis.com" },
    });
    let message =
        format!("Kubernetes Engine API has not been used in project {project_number} before or it is disabled.");
    serve::json(
        403,
        &json!({ "error": { "code": 403, "status": "PERMISSION_DENIED", "message": message, "details": [detail] } }),
    )
}
