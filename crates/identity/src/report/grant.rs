//! One thing that a login may do, and what allows it.

use k8s_openapi::api::rbac::v1::PolicyRule;
use kreach_aws_auth::access::{ADMIN_POLICY, MASTERS};
use serde::Serialize;

use crate::bindings::allows_everything;

/// A verb, an API group, a resource, and the one object that is enough.
type Step = (&'static str, &'static str, &'static str, &'static str);

const SYSTEM: &str = "kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";
const ON_CLUSTER: [Step; 4] = [
    ("impersonate", "", "users", ""),
    ("impersonate", "", "groups", MASTERS),
    ("escalate", RBAC, "clusterroles", ""),
    ("bind", RBAC, "clusterroles", "cluster-admin"),
];
/// That namespace holds aws-auth, and service accounts that can grant any right.
const IN_SYSTEM: [Step; 6] = [
    ("update", "", "configmaps", "aws-auth"),
    ("patch", "", "configmaps", "aws-auth"),
    ("create", "", "pods", ""),
    ("create", "", "serviceaccounts/token", ""),
    ("impersonate", "", "serviceaccounts", ""),
    ("create", "apps", "deployments", ""),
];
const WRITING_POLICIES: [&str; 3] = [ADMIN_POLICY, "AmazonEKSAdminPolicy", "AmazonEKSEditPolicy"];

#[derive(Debug, Clone, Serialize)]
pub struct Grant {
    #[serde(flatten)]
    pub through: Through,
    /// `None` for the whole cluster. That of an access policy may end in `*`.
    pub namespace: Option<String>,
    /// It holds only for the role's sessions of this name, in which `[-@]` stands for either character.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Those of a binding's role. EKS and the API server do not show the rules of the others.
    pub rules: Vec<PolicyRule>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "through", rename_all = "kebab-case")]
pub enum Through {
    /// The group that the API server allows everything, with no binding.
    Masters,
    /// The authorizer that lets a node manage itself and its own pods.
    NodeAuthorizer,
    AccessPolicy {
        policy: String,
    },
    Binding {
        binding: String,
        role: String,
        subject: String,
    },
}

impl Grant {
    pub(super) fn on_cluster(through: Through) -> Self {
        Self { through, namespace: None, session: None, rules: Vec::new() }
    }

    /// Whether it allows everything, everywhere.
    pub fn makes_admin(&self) -> bool {
        let allows_all = match &self.through {
            Through::Masters => true,
            Through::NodeAuthorizer => false,
            Through::AccessPolicy { policy } => policy == ADMIN_POLICY,
            Through::Binding { .. } => self.rules.iter().any(allows_everything),
        };
        allows_all && self.namespace.is_none()
    }

    /// Whether it allows one of the well-known ways to make oneself an administrator.
    pub fn leads_to_admin(&self) -> bool {
        let reaches_system = self.namespace.as_ref().is_none_or(|name| match name.strip_suffix('*') {
            Some(start) => SYSTEM.starts_with(start),
            None => name == SYSTEM,
        });
        let allows_any = |steps: &[Step]| self.rules.iter().any(|rule| steps.iter().any(|step| allows(rule, step)));
        match &self.through {
            Through::AccessPolicy { policy } => reaches_system && WRITING_POLICIES.contains(&&**policy),
            _ => (reaches_system && allows_any(&IN_SYSTEM)) || (self.namespace.is_none() && allows_any(&ON_CLUSTER)),
        }
    }

    /// What it allows, in words, a line for each rule.
    pub fn abilities(&self) -> Vec<String> {
        let words = match &self.through {
            Through::Binding { .. } if self.rules.is_empty() => {
                "nothing: the role is missing, or has no rules that apply"
            }
            Through::Binding { .. } => return self.rules.iter().map(rule_in_words).collect(),
            Through::Masters => "everything",
            Through::NodeAuthorizer => "what a node needs for itself and its pods",
            Through::AccessPolicy { policy } => match &**policy {
                ADMIN_POLICY => "everything",
                "AmazonEKSAdminPolicy" => "about what the role admin allows",
                "AmazonEKSEditPolicy" => "about what the role edit allows",
                "AmazonEKSViewPolicy" => "about what the role view allows",
                "AmazonEKSAdminViewPolicy" => "reading everything, Secrets too",
                _ => "what AWS documents for this policy",
            },
        };
        vec![words.to_owned()]
    }
}

fn allows(rule: &PolicyRule, &(verb, group, resource, name): &Step) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|item| item == wanted || item == "*");
    has(&rule.verbs, verb)
        && has(rule.api_groups.as_deref().unwrap_or_default(), group)
        && has(rule.resources.as_deref().unwrap_or_default(), resource)
        && rule.resource_names.as_ref().is_none_or(|names| names.is_empty() || names.iter().any(|it| it == name))
}

fn rule_in_words(rule: &PolicyRule) -> String {
    if allows_everything(rule) {
        return "everything".to_owned();
    }
    let mut objects = rule.non_resource_urls.clone().unwrap_or_default();
    for group in rule.api_groups.iter().flatten() {
        let suffix = if group.is_empty() { String::new() } else { format!(".{group}") };
        objects.extend(rule.resources.iter().flatten().map(|resource| format!("{resource}{suffix}")));
    }
    let names = rule.resource_names.as_ref().filter(|names| !names.is_empty());
    let names = names.map(|names| format!(", named {}", names.join(" or "))).unwrap_or_default();
    format!("{} on {}{names}", rule.verbs.join(", "), objects.join(", "))
}
