//! Writes the kubeconfigs that point clients at a tunnel. They are JSON, which is YAML with no way to misquote.
//!
//! Terraform merges the current context of `KUBE_CONFIG_PATH` into every provider block, whichever cluster that block
//! is for. So a user here is always an exec plugin, and with several clusters the current context has only the proxy.

use base64::prelude::*;
use kreach_cluster::Cluster;
use kreach_cluster::source::{ContextSummary, placeholder_host};
use kreach_net::tls::Trust;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::aliases::{self, Alias};
use super::{Tunnel, no_proxy};
use crate::proxy::{Client, ClientKind};

/// The extension that marks a file as kreach's, and gives the version of its layout.
const MARK: &str = "kreach.dev/generated";
/// Cluster names cannot hold a comma, so this is never one of theirs.
const PROXY_ONLY: &str = "kreach,proxy-only";

/// Whether this is a file that a tunnel wrote, and so one that may be replaced.
pub fn is_generated(content: &[u8]) -> bool {
    serde_json::from_slice::<Value>(content).is_ok_and(|document| document["extensions"][0]["name"] == MARK)
}

/// The names that a tunnel's kubeconfigs define.
#[derive(Debug, Clone, Default)]
pub struct Names {
    pub contexts: Vec<String>,
    pub clusters: Vec<String>,
    pub users: Vec<String>,
}

impl Names {
    pub(super) fn of(document: &Value) -> Self {
        let names = |list: &str| {
            let entries = document[list].as_array().into_iter().flatten();
            entries.filter_map(|entry| entry["name"].as_str()).map(str::to_owned).collect()
        };
        Self { contexts: names("contexts"), clusters: names("clusters"), users: names("users") }
    }
}

/// One of a kubeconfig's three lists.
struct List {
    key: &'static str,
    entries: Vec<Value>,
}

impl List {
    fn new(key: &'static str) -> Self {
        Self { key, entries: Vec::new() }
    }

    /// The first to take a name keeps it.
    fn add(&mut self, name: &str, entry: &Value) {
        if !name.is_empty() && self.entries.iter().all(|other| other["name"] != name) {
            self.entries.push(json!({ "name": name, self.key: entry }));
        }
    }
}

pub(super) async fn generate(tunnel: &Tunnel, kind: ClientKind, users_contexts: &[ContextSummary]) -> Value {
    let several = tunnel.clusters().len() > 1;
    let proxy_url = |client| tunnel.proxy.password.url(client, tunnel.port).expose_secret().to_owned();
    let mut clusters = List::new("cluster");
    let mut users = List::new("user");
    let mut contexts = List::new("context");
    if several && kind == ClientKind::Terraform {
        let server = format!("https://{}", placeholder_host("no-context"));
        let proxy_url = proxy_url(kind.into());
        clusters.add(PROXY_ONLY, &json!({ "server": server, "proxy-url": proxy_url }));
        users.add(PROXY_ONLY, &json!({}));
        contexts.add(PROXY_ONLY, &json!({ "cluster": PROXY_ONLY, "user": PROXY_ONLY }));
    }

    let aliases: Vec<_> = tunnel.clusters().iter().map(|cluster| aliases::of(cluster, users_contexts)).collect();
    for (index, cluster) in tunnel.clusters().iter().enumerate() {
        let proxy_url = proxy_url(Client { kind, cluster: several.then_some(index) });
        let mut server = match kind {
            ClientKind::Ordinary => ordinary_server(cluster, proxy_url),
            // A provider block may name the real host, its CA or both, and each is merged with this entry.
            ClientKind::Terraform => server(cluster, proxy_url),
        };
        if let Some(known) = cluster.known_server().filter(|_| kind == ClientKind::Ordinary)
            && cluster.local_front().is_none()
            && let Some(url) = no_proxy::unmatched_url(cluster.name(), &known)
        {
            server["server"] = url.into();
            server["tls-server-name"] = known.certificate_name().into();
        }
        let user = user(tunnel, cluster, kind).await;
        // A name that two clusters share, such as `default`, says nothing about which is meant.
        let others = || aliases.iter().enumerate().filter(|(other, _)| *other != index).flat_map(|(_, theirs)| theirs);
        let is_own =
            |name: &str, pick: fn(&Alias) -> &str| name == cluster.name() || others().all(|it| pick(it) != name);
        for alias in &aliases[index] {
            if is_own(&alias.cluster, |it| &it.cluster) {
                clusters.add(&alias.cluster, &server);
            }
            if is_own(&alias.user, |it| &it.user) {
                users.add(&alias.user, &user);
            }
            if is_own(&alias.context, |it| &it.context) {
                let mut context = json!({ "cluster": cluster.name(), "user": cluster.name() });
                if let Some(namespace) = &alias.namespace {
                    context["namespace"] = namespace.as_str().into();
                }
                contexts.add(&alias.context, &context);
            }
        }
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": contexts.entries.first().map(|first| &first["name"]),
        "clusters": clusters.entries,
        "users": users.entries,
        "contexts": contexts.entries,
        "extensions": [{ "name": MARK, "extension": { "version": 1 } }],
    })
}

/// The local front, where the cluster has one.
pub(crate) fn ordinary_server(cluster: &Cluster, proxy_url: String) -> Value {
    let Some(front) = cluster.local_front() else { return server(cluster, proxy_url) };
    let real = cluster.known_server();
    let mut authorities = front.identity().authority.clone().into_bytes();
    // With both, a client that is given the real address still gets through.
    if let Some(Trust::Bundle(pem)) = real.as_ref().map(|server| &server.trust) {
        authorities.extend(pem);
    }
    json!({
        "server": front.url(real.as_deref()),
        "proxy-url": proxy_url,
        "certificate-authority-data": BASE64_STANDARD.encode(authorities),
    })
}

fn server(cluster: &Cluster, proxy_url: String) -> Value {
    let mut entry =
        json!({ "server": format!("https://{}", placeholder_host(cluster.name())), "proxy-url": proxy_url });
    if let Some(identity) = cluster.local_identity() {
        entry["certificate-authority-data"] = BASE64_STANDARD.encode(&identity.authority).into();
    }
    if let Some(server) = cluster.known_server() {
        entry["server"] = server.url.as_str().into();
        if let Some(name) = &server.tls_name {
            entry["tls-server-name"] = name.as_str().into();
        }
        match &server.trust {
            Trust::Bundle(pem) => entry["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into(),
            Trust::Anyone => entry["insecure-skip-tls-verify"] = true.into(),
            Trust::System => {}
        }
    }
    entry
}

async fn user(tunnel: &Tunnel, cluster: &Cluster, kind: ClientKind) -> Value {
    let mut entry = json!(cluster.known_server().map(|server| server.impersonation.clone()).unwrap_or_default());
    // client-go fails on a plugin that prints no credential.
    if !matches!(cluster.credential().await, Ok(None)) {
        let (command, args) = tunnel.credential_plugin(cluster.name(), kind == ClientKind::Terraform);
        entry["exec"] = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": command,
            "args": args,
            "interactiveMode": "Never",
            "provideClusterInfo": true,
        });
    }
    entry
}
