//! The variables of the child of `run` and `shell`. Whatever chooses a cluster is set by kreach, or removed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use kreach_reach::tunnel::{FORWARD_PREFIX, Names};
use kreach_reach::{Cluster, Tunnel};
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use super::supervisor::own;
use kreach_console::error::{Error, Result};
use kreach_console::output;
use kreach_supervisor::terraform::check::{CHOICES, Choice, LOGIN_VARIABLES, SERVER_VARIABLES};

/// The helm command's own way to choose a context.
const HELM_CONTEXT: &str = "HELM_KUBECONTEXT";
const HELM_SERVER: [&str; 4] =
    ["HELM_KUBEAPISERVER", "HELM_KUBECAFILE", "HELM_KUBETLS_SERVER_NAME", "HELM_KUBEINSECURE_SKIP_TLS_VERIFY"];
const HELM_LOGIN: &str = "HELM_KUBETOKEN";
/// Lists the variables that came from `env`, so that a kreach within this one does not take them to another cluster.
const FROM_ENV: &str = "KREACH_ENV_NAMES";
const PROXY_VARIABLES: [&str; 8] =
    ["NO_PROXY", "no_proxy", "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

/// A variable with no value is removed.
pub(super) type Variables = BTreeMap<String, Option<OsString>>;

/// The clusters' `env`, and the variables of their forwards.
pub(super) async fn configured(
    clusters: &[Arc<Cluster>],
    forwards: BTreeMap<String, String>,
) -> Result<BTreeMap<String, SecretString>> {
    let lists = try_join_all(clusters.iter().map(|cluster| cluster.env())).await.map_err(own)?;
    let mut env = BTreeMap::new();
    for (name, value) in lists.into_iter().flatten() {
        if env.insert(name.clone(), value.clone()).is_some_and(|other| other.expose_secret() != value.expose_secret()) {
            return Err(Error::usage(format!("these clusters give {name} different values in `env`"))
                .with_hint("make the values the same, or run one cluster at a time"));
        }
    }
    env.extend(forwards.into_iter().map(|(name, address)| (name, address.into())));
    Ok(env)
}

pub(super) async fn for_child(tunnel: &Tunnel, names: &Names, configured: BTreeMap<String, SecretString>) -> Variables {
    let of_outer_cluster = std::env::var(FROM_ENV).unwrap_or_default();
    let mut removed = [&SERVER_VARIABLES[..], &HELM_SERVER].concat();
    // An outer `env` may have extended the PATH, without which no program is found.
    removed.extend(of_outer_cluster.split_whitespace().filter(|name| *name != "PATH"));
    let credentials = join_all(tunnel.clusters().iter().map(|cluster| cluster.credential())).await;
    // Where a cluster's user has no credential, these are the only way to log in.
    if !credentials.iter().any(|credential| matches!(credential, Ok(None))) {
        removed.extend(LOGIN_VARIABLES);
        removed.push(HELM_LOGIN);
    }
    let is_offered =
        |choice: &Choice| std::env::var(choice.variable).is_ok_and(|name| (choice.names)(names).contains(&name));
    removed.extend(CHOICES.iter().filter(|choice| !is_offered(choice)).map(|choice| choice.variable));
    if std::env::var(HELM_CONTEXT).is_ok_and(|name| !names.contexts.contains(&name)) {
        removed.push(HELM_CONTEXT);
    }
    removed.retain(|name| !configured.contains_key(*name));
    let inherited: Vec<_> = removed.iter().copied().filter(|name| is_set(name)).collect();
    if !inherited.is_empty() {
        output::note(format!(
            "not passing on {}, which would override the cluster that you named",
            inherited.join(", ")
        ));
    }
    // Python's Kubernetes client would skip the route too. With no proxy named, the `*` has no other use.
    if PROXY_VARIABLES[..2]
        .iter()
        .any(|name| std::env::var(name).is_ok_and(|list| list.split(',').any(|it| it.trim() == "*")))
    {
        removed.extend(PROXY_VARIABLES);
    }

    let mut variables: Variables = removed.into_iter().map(|name| (name.to_owned(), None)).collect();
    // Those of an outer kreach lead to another cluster's servers.
    let outer = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    variables.extend(outer.filter(|name| name.starts_with(FORWARD_PREFIX)).map(|name| (name, None)));
    let from_env: Vec<_> =
        configured.keys().map(String::as_str).filter(|name| !name.starts_with(FORWARD_PREFIX)).collect();
    variables.insert(FROM_ENV.to_owned(), (!from_env.is_empty()).then(|| from_env.join(" ").into()));
    let mut set = |name: &str, value: OsString| variables.insert(name.to_owned(), Some(value));
    // The kubectl provider prefers this to KUBECONFIG, which it prefers to KUBE_CONFIG_PATH.
    set("KUBE_CONFIG", tunnel.terraform_kubeconfig().into());
    // A provider that reads some other kubeconfig, or none, still takes its proxy from here.
    set("KUBE_PROXY_URL", tunnel.terraform_proxy_url().expose_secret().into());
    for (name, value) in &configured {
        set(name, value.expose_secret().into());
    }
    for (name, value) in tunnel.env() {
        set(name, value);
    }
    variables
}

pub(super) fn apply(variables: &Variables, command: &mut Command) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}
