//! Everything that installs the operator, made from what its reconcilers say they need.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Serialize;
use serde_json::{Value, json};

use super::leader::LEASE;
use super::{Reconciler, SYSTEM};

const PORT: u16 = 8080;

#[derive(Default)]
pub struct Needs {
    pub definitions: Vec<CustomResourceDefinition>,
    /// Rights on cluster-scoped objects, or in every namespace.
    pub cluster_rules: Vec<Rule>,
    /// Rights in kube-system only.
    pub system_rules: Vec<Rule>,
}

/// One RBAC rule.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    api_groups: [&'static str; 1],
    resources: &'static [&'static str],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<&'static str>,
    verbs: &'static [&'static str],
}

impl Rule {
    pub fn new(group: &'static str, resources: &'static [&'static str], verbs: &'static [&'static str]) -> Self {
        Self { api_groups: [group], resources, resource_names: Vec::new(), verbs }
    }

    /// Limits the rule to one object. RBAC cannot do that for `create`.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        Self { resource_names: vec![name], ..self }
    }
}

pub struct Installation {
    pub image: String,
    /// Arguments after `kreach operator`.
    pub arguments: Vec<String>,
    /// Use the names of coveo's objects, so that applying replaces that operator and its wider rights in place.
    pub replace_coveo: bool,
}

/// The objects in the order to apply them.
pub fn manifests(installation: &Installation, reconcilers: &[Box<dyn Reconciler>]) -> Vec<Value> {
    objects(installation, reconcilers, false)
}

/// Like [`manifests`], but the rights that are needed in kube-system are given in every namespace. A tool that moves
/// all objects to one namespace, as kustomize does, would take a Role along and so out of kube-system.
pub fn movable_manifests(installation: &Installation, reconcilers: &[Box<dyn Reconciler>]) -> Vec<Value> {
    objects(installation, reconcilers, true)
}

fn objects(installation: &Installation, reconcilers: &[Box<dyn Reconciler>], is_movable: bool) -> Vec<Value> {
    let mut objects = Vec::new();
    let mut cluster_rules = vec![Rule::new("events.k8s.io", &["events"], &["create"])];
    let mut system_rules = vec![
        Rule::new("coordination.k8s.io", &["leases"], &["create"]),
        Rule::new("coordination.k8s.io", &["leases"], &["get", "update"]).named(LEASE),
    ];
    for needs in reconcilers.iter().map(|reconciler| reconciler.needs()) {
        objects.extend(needs.definitions.iter().map(|definition| json!(definition)));
        cluster_rules.extend(needs.cluster_rules);
        system_rules.extend(needs.system_rules);
    }
    let [name, cluster_role, cluster_binding] = if installation.replace_coveo {
        ["auth-operator", "auth-operator-role-cluster", "auth-operator-rolebinding-cluster"]
    } else {
        ["kreach-operator"; 3]
    };
    objects.push(json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(name, Some(SYSTEM)) }));
    if is_movable {
        cluster_rules.append(&mut system_rules);
    }
    objects.extend(grant(name, [cluster_role, cluster_binding], None, &cluster_rules));
    if !system_rules.is_empty() {
        objects.extend(grant(name, [name, name], Some(SYSTEM), &system_rules));
    }
    objects.push(deployment(name, installation));
    objects
}

fn metadata(name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({ "name": name, "labels": { "app.kubernetes.io/name": "kreach" } });
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    metadata
}

fn grant(account: &str, [role, binding]: [&str; 2], namespace: Option<&str>, rules: &[Rule]) -> [Value; 2] {
    const VERSION: &str = "rbac.authorization.k8s.io/v1";
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    [
        json!({ "apiVersion": VERSION, "kind": kind, "metadata": metadata(role, namespace), "rules": rules }),
        json!({
            "apiVersion": VERSION,
            "kind": format!("{kind}Binding"),
            "metadata": metadata(binding, namespace),
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role },
            "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": SYSTEM }],
        }),
    ]
}

fn deployment(name: &str, installation: &Installation) -> Value {
    let labels = json!({ "app": name });
    let probe = |path| json!({ "httpGet": { "path": path, "port": PORT }, "periodSeconds": 10, "timeoutSeconds": 5 });
    let container = json!({
        "name": "operator",
        "image": installation.image,
        "command": ["kreach", "operator"],
        "args": installation.arguments,
        "ports": [{ "name": "http", "containerPort": PORT }],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": { "requests": { "cpu": "10m", "memory": "32Mi" }, "limits": { "memory": "128Mi" } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
    });
    let pod = json!({
        "serviceAccountName": name,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": { "type": "RuntimeDefault" },
        },
        "topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": { "matchLabels": labels },
        }],
        "containers": [container],
    });
    // coveo's pod knows nothing of the Lease, so it must be gone before the first of ours starts.
    let strategy = if installation.replace_coveo { "Recreate" } else { "RollingUpdate" };
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(name, Some(SYSTEM)),
        "spec": {
            "replicas": 2,
            "strategy": { "type": strategy },
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    })
}
