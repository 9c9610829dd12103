//! Resource Manager: describes and lists resources, and hands out the kubeconfigs of AKS clusters.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    AKS_AUDIENCE, ARM_AUDIENCE, Entra, ManagedClusters, SUBSCRIPTION, TENANT, error, query, resource_id, with_headers,
};
use crate::serve::{self, Request, Response, header};
use crate::{Authenticator, Cluster, User, lock};

const CLUSTERS: &str = "/providers/microsoft.containerservice/managedclusters";

/// How a cluster's users log in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Accounts {
    /// With Entra tokens; local accounts are turned off.
    Entra,
    /// With a certificate and a token that the kubeconfig holds.
    Local,
}

pub struct Arm {
    entra: Arc<Entra>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By id, in lower case.
    resources: BTreeMap<String, Value>,
    kubeconfigs: HashMap<String, (Accounts, String)>,
    authenticators: Vec<Arc<Authenticator>>,
    throttled: u32,
    forbidden: bool,
    /// In these subscriptions the caller may read no cluster, and the list is then silently empty.
    hidden: Vec<String>,
    clusters: ManagedClusters,
}

impl State {
    fn list(&self, path: &str) -> Option<Vec<Value>> {
        let subscription_of = |id: &String| Some(id.split('/').nth(2)?.to_owned());
        if path == "/subscriptions" {
            let ids = self.resources.keys().filter_map(subscription_of).chain([SUBSCRIPTION.to_owned()]);
            let describe =
                |id| json!({ "id": format!("/subscriptions/{id}"), "subscriptionId": id, "state": "Enabled" });
            return Some(ids.collect::<BTreeSet<_>>().into_iter().map(describe).collect());
        }
        let is_hidden = self.hidden.iter().any(|id| path.starts_with(&format!("/subscriptions/{id}/")));
        if path == "/tenants" {
            return Some(vec![json!({ "tenantId": TENANT })]);
        } else if path.ends_with("/providers/microsoft.authorization/permissions") {
            let exceptions = Vec::from_iter(is_hidden.then_some("Microsoft.ContainerService/*"));
            return Some(vec![json!({ "actions": ["*/read"], "notActions": exceptions })]);
        }
        let scope = path.strip_suffix(CLUSTERS).filter(|scope| scope.matches('/').count() == 2)?;
        let is_listed = |id: &String| id.starts_with(scope) && id.contains(CLUSTERS) && !is_hidden;
        Some(self.resources.iter().filter(|(id, _)| is_listed(id)).map(|(_, cluster)| cluster.clone()).collect())
    }
}

/// One item on each page.
fn page_of(items: &[Value], request: &Request) -> Response {
    let query = query(request);
    let at = query.get("$skiptoken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let mut page = json!({ "value": Vec::from_iter(items.get(at)) });
    if at + 1 < items.len() {
        let list = format!("https://{}{}", header(request, "host").unwrap_or_default(), request.uri().path());
        page["nextLink"] = format!("{list}?api-version={}&%24skiptoken={}", query["api-version"], at + 1).into();
    }
    serve::json(200, &page)
}

impl Arm {
    pub(super) fn new(entra: Arc<Entra>) -> Self {
        Self { entra, state: Mutex::default() }
    }

    /// Adds an AKS cluster in the group `data`, whose users are all admins, and returns its id.
    pub fn add_cluster(&self, name: &str, cluster: &Cluster, accounts: Accounts) -> Result<String> {
        let user = match accounts {
            Accounts::Entra => json!({ "exec": {
                "apiVersion": "client.authentication.k8s.io/v1beta1",
                "command": "kubelogin",
                "args": ["get-token", "--environment", "AzurePublicCloud", "--server-id", AKS_AUDIENCE, "--client-id",
                         "80faf920-1908-4b52-b5ef-a8e7bedfc67a", "--tenant-id", TENANT, "--login", "devicecode"],
                "env": null,
                "provideClusterInfo": false,
            } }),
            Accounts::Local => {
                let certificate = cluster.authority.client("masterclient", "system:masters")?;
                json!({
                    "client-certificate-data": BASE64_STANDARD.encode(certificate.chain),
                    "client-key-data": BASE64_STANDARD.encode(certificate.key),
                    "token": cluster.admin_token,
                })
            }
        };
        let entra = self.entra.clone();
        let authenticator: Arc<Authenticator> = Arc::new(move |token| {
            Some(User { name: entra.principal(token, AKS_AUDIENCE)?, groups: vec!["system:masters".into()], arn: None })
        });
        cluster.authenticate_with(&authenticator);
        let id = resource_id("data", "Microsoft.ContainerService/managedClusters", name);
        let mut state = lock(&self.state);
        state.authenticators.push(authenticator);
        state.kubeconfigs.insert(id.to_lowercase(), (accounts, cluster.kubeconfig(&user)));
        Ok(id)
    }

    /// Changes what a GET of `id` returns, adding the resource if it is new.
    pub fn update(&self, id: &str, change: impl FnOnce(&mut Value)) {
        change(lock(&self.state).resources.entry(id.to_lowercase()).or_insert_with(|| json!({ "id": id })));
    }

    /// The same for an AKS cluster, which starts as [`ManagedClusters::usual`].
    pub fn update_cluster(&self, id: &str, change: impl FnOnce(&mut Value)) {
        change(lock(&self.state).resources.entry(id.to_lowercase()).or_insert_with(|| ManagedClusters::usual(id)));
    }

    pub fn clusters<T>(&self, visit: impl FnOnce(&mut ManagedClusters) -> T) -> T {
        visit(&mut lock(&self.state).clusters)
    }

    pub fn hide_clusters_of(&self, subscription: &str) {
        lock(&self.state).hidden.push(subscription.to_owned());
    }

    /// Null if there is no such resource.
    pub fn describe(&self, id: &str) -> Value {
        lock(&self.state).resources.get(&id.to_lowercase()).cloned().unwrap_or_default()
    }

    /// Answers the next calls with 429.
    pub fn throttle(&self, times: u32) {
        lock(&self.state).throttled = times;
    }

    /// Takes every role away, or gives them back.
    pub fn set_forbidden(&self, forbidden: bool) {
        lock(&self.state).forbidden = forbidden;
    }

    pub(super) fn answer(&self, request: &Request) -> Response {
        let mut state = lock(&self.state);
        if !self.entra.admits(request, ARM_AUDIENCE) {
            return error(401, "InvalidAuthenticationToken", "The access token is invalid.");
        } else if !query(request).contains_key("api-version") {
            return error(400, "MissingApiVersionParameter", "The api-version query parameter is required.");
        } else if state.forbidden {
            return error(403, "AuthorizationFailed", "The client does not have authorization to perform the action.");
        } else if let Some(left) = state.throttled.checked_sub(1) {
            state.throttled = left;
            return with_headers(error(429, "TooManyRequests", "Slow down."), [("retry-after", "1")]);
        }
        let path = request.uri().path().to_lowercase();
        if let Some(items) = state.list(&path).filter(|_| request.method() == "GET") {
            return page_of(&items, request);
        }
        let State { clusters, resources, .. } = &mut *state;
        if request.method() == "PUT" && path.contains(CLUSTERS) {
            return clusters.put(resources, &path, request);
        } else if let Some(ended) = path.strip_prefix("/operations/").and_then(|id| clusters.finish(resources, id)) {
            return serve::json(200, &ended);
        }
        let (owner, action) = path.rsplit_once('/').unwrap_or_default();
        let found = match (request.method().as_str(), action, state.kubeconfigs.get(owner)) {
            ("GET", ..) => state.resources.get(&path).cloned(),
            ("POST", ..) if header(request, "content-length").is_none() => {
                return serve::reply(411, "text/html", "Length Required");
            }
            ("POST", "listclusteradmincredential", Some((Accounts::Entra, _))) => {
                return error(
                    400,
                    "BadRequest",
                    "Getting static credential is not allowed: local accounts are disabled.",
                );
            }
            ("POST", "listclusterusercredential" | "listclusteradmincredential", Some((_, kubeconfig))) => {
                Some(json!({ "kubeconfigs": [{ "name": "clusterUser", "value": BASE64_STANDARD.encode(kubeconfig) }] }))
            }
            _ => None,
        };
        found.map_or_else(
            || error(404, "ResourceNotFound", "The Resource was not found."),
            |body| serve::json(200, &body),
        )
    }
}
