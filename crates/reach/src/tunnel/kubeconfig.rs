//! Writes the kubeconfigs that point clients at a tunnel. They are JSON, which is YAML with no way to misquote.
//!
//! Terraform merges the current context of `KUBE_CONFIG_PATH` into every provider block, whichever cluster that block
//! is for. So a user here is always an exec plugin, and with several clusters the current context has only the proxy.

use base64::prelude::*;
use kreach_net::tls::Trust;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::Tunnel;
use crate::Cluster;
use crate::proxy::Client;
use crate::source::placeholder_host;

/// The extension that marks a file as kreach's, and gives the version of its layout.
const MARK: &str = "kreach.dev/generated";
/// Cluster names cannot hold a comma, so this is never one of theirs.
const PROXY_ONLY: &str = "kreach,proxy-only";

/// Whether this is a file that a tunnel wrote, and so one that may be replaced.
pub fn is_generated(content: &[u8]) -> bool {
    serde_json::from_slice::<Value>(content).is_ok_and(|document| document["extensions"][0]["name"] == MARK)
}

pub(super) async fn generate(tunnel: &Tunnel, terraform: bool) -> Value {
    let several = tunnel.clusters().len() > 1;
    let proxy_url = |client| tunnel.proxy.password.url(client, tunnel.port).expose_secret().to_owned();
    let mut entries = Vec::new();
    if several && terraform {
        let server = format!("https://{}", placeholder_host("no-context"));
        let cluster = json!({ "server": server, "proxy-url": proxy_url(Client { terraform, cluster: None }) });
        entries.push((PROXY_ONLY, cluster, json!({}), None));
    }
    for (index, cluster) in tunnel.clusters().iter().enumerate() {
        let client = Client { terraform, cluster: several.then_some(index) };
        let namespace = cluster.known_server().and_then(|server| server.namespace.clone());
        entries.push((
            cluster.name(),
            server(cluster, proxy_url(client)),
            user(tunnel, cluster, terraform).await,
            namespace,
        ));
    }

    let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
    for (name, cluster, user, namespace) in &entries {
        let mut context = json!({ "cluster": name, "user": name });
        if let Some(namespace) = namespace {
            context["namespace"] = namespace.as_str().into();
        }
        clusters.push(json!({ "name": name, "cluster": cluster }));
        users.push(json!({ "name": name, "user": user }));
        contexts.push(json!({ "name": name, "context": context }));
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": entries.first().map(|entry| entry.0),
        "clusters": clusters,
        "users": users,
        "contexts": contexts,
        "extensions": [{ "name": MARK, "extension": { "version": 1 } }],
    })
}

pub(crate) fn server(cluster: &Cluster, proxy_url: String) -> Value {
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

async fn user(tunnel: &Tunnel, cluster: &Cluster, terraform: bool) -> Value {
    let mut entry = json!(cluster.known_server().map(|server| server.impersonation.clone()).unwrap_or_default());
    // client-go fails on a plugin that prints no credential.
    if !matches!(cluster.credential().await, Ok(None)) {
        let (command, args) = tunnel.credential_plugin(cluster.name(), terraform);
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
