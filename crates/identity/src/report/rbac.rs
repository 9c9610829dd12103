//! Every role and binding of a cluster, and which of them a login gets.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kreach_net::Failure;
use kube::{Client, ResourceExt};

use super::grant::{Grant, Through};
use crate::bindings::{AUTHENTICATED, for_each, is_session_name};
use crate::{Access, Principal};

/// The lengths that STS allows a session's name.
const SESSION_LENGTHS: std::ops::RangeInclusive<usize> = 2..=64;

#[derive(Default)]
pub(super) struct Rbac {
    /// By namespace, which a ClusterRole lacks, and name.
    roles: BTreeMap<(Option<String>, String), Vec<PolicyRule>>,
    bindings: Vec<Binding>,
}

/// One subject of one binding.
struct Binding {
    name: String,
    namespace: Option<String>,
    role: RoleRef,
    is_of_group: bool,
    subject: String,
}

impl Rbac {
    pub(super) async fn read(client: &Client) -> Result<Self, Failure> {
        let mut rbac = Self::default();
        for_each(client, "list ClusterRoles", |role: ClusterRole| {
            rbac.roles.insert((None, role.name_any()), role.rules.unwrap_or_default());
        })
        .await?;
        for_each(client, "list Roles", |role: Role| {
            rbac.roles.insert((role.namespace(), role.name_any()), role.rules.unwrap_or_default());
        })
        .await?;
        for_each(client, "list ClusterRoleBindings", |binding: ClusterRoleBinding| {
            rbac.bind(binding.name_any(), None, binding.role_ref, binding.subjects);
        })
        .await?;
        for_each(client, "list RoleBindings", |binding: RoleBinding| {
            rbac.bind(binding.name_any(), binding.namespace(), binding.role_ref, binding.subjects);
        })
        .await?;
        Ok(rbac)
    }

    fn bind(&mut self, name: String, namespace: Option<String>, role: RoleRef, subjects: Option<Vec<Subject>>) {
        for subject in subjects.into_iter().flatten() {
            let is_of_group = subject.kind == "Group";
            // RBAC knows a service account by its username, which a mapping can give to anyone.
            let subject = if subject.kind == "ServiceAccount" {
                let home = subject.namespace.filter(|home| !home.is_empty()).or_else(|| namespace.clone());
                format!("system:serviceaccount:{}:{}", home.unwrap_or_default(), subject.name)
            } else {
                subject.name
            };
            let (name, namespace, role) = (name.clone(), namespace.clone(), role.clone());
            self.bindings.push(Binding { name, namespace, role, is_of_group, subject });
        }
    }

    /// The principals that are bound under their own ARN.
    pub(super) fn principals(&self) -> impl Iterator<Item = Principal> {
        let users = self.bindings.iter().filter(|binding| !binding.is_of_group);
        users.filter_map(|user| user.subject.parse().ok().filter(|it: &Principal| it.to_string() == user.subject))
    }

    pub(super) fn grants_to_everyone(&self) -> Vec<Grant> {
        self.bindings
            .iter()
            .filter(|binding| binding.is_for_everyone())
            .map(|binding| self.grant(binding, None))
            .collect()
    }

    pub(super) fn grants_without_a_login(&self) -> Vec<Grant> {
        let is_for_strangers = |binding: &&Binding| {
            binding.subject == if binding.is_of_group { "system:unauthenticated" } else { "system:anonymous" }
        };
        self.bindings.iter().filter(is_for_strangers).map(|binding| self.grant(binding, None)).collect()
    }

    /// `access` may still hold the placeholders for a session's name.
    pub(super) fn grants_to(&self, principal: &Principal, access: &Access) -> Vec<Grant> {
        let mut grants = Vec::new();
        for binding in self.bindings.iter().filter(|binding| !binding.is_for_everyone()) {
            let names = if binding.is_of_group { &access.groups[..] } else { std::slice::from_ref(&access.username) };
            if names.contains(&binding.subject) {
                grants.push(self.grant(binding, None));
            } else {
                let sessions = names.iter().filter_map(|name| session_for(principal, name, &binding.subject));
                grants.extend(sessions.map(|session| self.grant(binding, Some(session))));
            }
        }
        grants
    }

    fn grant(&self, binding: &Binding, session: Option<String>) -> Grant {
        let Binding { name, namespace, role, is_of_group, subject } = binding;
        let home = namespace.clone().filter(|_| role.kind == "Role");
        let mut rules = self.roles.get(&(home, role.name.clone())).cloned().unwrap_or_default();
        if namespace.is_some() {
            // A path such as /healthz is in no namespace.
            rules.retain(|rule| rule.non_resource_urls.as_ref().is_none_or(Vec::is_empty));
        }
        let through = Through::Binding {
            binding: name.clone(),
            role: format!("{}/{}", role.kind, role.name),
            subject: format!("{}/{subject}", if *is_of_group { "Group" } else { "User" }),
        };
        Grant { through, namespace: namespace.clone(), session, rules }
    }
}

impl Binding {
    fn is_for_everyone(&self) -> bool {
        self.is_of_group && self.subject == AUTHENTICATED
    }
}

/// The sessions in which `template` is filled in as `name`. Whoever assumes a role may choose their session's name.
/// `{{SessionName}}` turns an `@` into a dash, so `[-@]` stands for either.
pub(super) fn session_for(principal: &Principal, template: &str, name: &str) -> Option<String> {
    let rest = name.strip_prefix(template.split_once("{{SessionName")?.0)?;
    let fits =
        |session: &str| Principal { session: Some(session.to_owned()), ..principal.clone() }.fill(template) == name;
    let session = SESSION_LENGTHS.filter_map(|length| rest.get(..length)).find(|it| is_session_name(it) && fits(it))?;
    Some(if fits(&session.replace('-', "@")) { session.replace('-', "[-@]") } else { session.to_owned() })
}
