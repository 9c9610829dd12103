//! Which users and groups RBAC makes administrators: those bound, cluster-wide, to a role that allows everything.

use std::collections::BTreeSet;
use std::fmt::Debug;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule};
use kreach_aws_auth::access::MASTERS;
use kreach_k8s::api_failure;
use kreach_net::Failure;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::{Access, Principal};

const PAGE_SIZE: u32 = 100;
/// Every login is in this group.
pub(super) const AUTHENTICATED: &str = "system:authenticated";

/// The default is empty: only `system:masters` and EKS's admin policy then make an administrator.
#[derive(Debug, Clone, Default)]
pub(super) struct Bindings {
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
}

/// Which logins of a principal are administrators.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sessions {
    /// Those with the right session name.
    Some,
    All,
}

impl Bindings {
    pub(super) async fn read(client: &Client) -> Result<Self, Failure> {
        let mut all_powerful = BTreeSet::new();
        for_each(client, "list ClusterRoles", |role: ClusterRole| {
            if role.rules.iter().flatten().any(allows_everything) {
                all_powerful.insert(role.name_any());
            }
        })
        .await?;
        let mut bindings = Self::default();
        for_each(client, "list ClusterRoleBindings", |binding: ClusterRoleBinding| {
            let subjects = binding.subjects.filter(|_| all_powerful.contains(&binding.role_ref.name));
            for subject in subjects.into_iter().flatten() {
                match &*subject.kind {
                    "User" => drop(bindings.users.insert(subject.name)),
                    "Group" => drop(bindings.groups.insert(subject.name)),
                    _ => {}
                }
            }
        })
        .await?;
        Ok(bindings)
    }

    /// `None` if `access` makes no login of `principal` an administrator. A node's login does not count: no person
    /// can use it.
    pub(super) fn administrators(&self, principal: &Principal, access: &Access) -> Option<Sessions> {
        if access.needs_instance() {
            return None;
        } else if access.is_admin() || self.groups.contains(AUTHENTICATED) {
            return Some(Sessions::All);
        }
        let username = principal.fill(&access.username);
        let mut found = self.users.iter().filter_map(|bound| becomes(&username, bound)).max();
        for group in access.groups.iter().map(|group| principal.fill(group)) {
            let bound = self.groups.iter().map(String::as_str).chain([MASTERS]);
            found = found.max(bound.filter_map(|bound| becomes(&group, bound)).max());
        }
        found
    }

    /// The principals that are bound under the username that `mapAccounts` gives them, which is their ARN.
    pub(super) fn principals(&self) -> impl Iterator<Item = Principal> {
        self.users.iter().filter_map(|user| user.parse().ok().filter(|it: &Principal| it.to_string() == *user))
    }
}

/// The sessions for which `template` is filled in as `name`.
fn becomes(template: &str, name: &str) -> Option<Sessions> {
    let Some((before, after)) =
        template.split_once("{{SessionName}}").or_else(|| template.split_once("{{SessionNameRaw}}"))
    else {
        return (template == name).then_some(Sessions::All);
    };
    let session = name.strip_prefix(before)?.strip_suffix(after)?;
    is_session_name(session).then_some(Sessions::Some)
}

pub(super) fn is_session_name(name: &str) -> bool {
    name.len() >= 2 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_+=,.@-".contains(&byte))
}

pub(super) fn allows_everything(rule: &PolicyRule) -> bool {
    let has_wildcard = |names: &[String]| names.iter().any(|name| name == "*");
    has_wildcard(&rule.verbs)
        && rule.api_groups.as_deref().is_some_and(has_wildcard)
        && rule.resources.as_deref().is_some_and(has_wildcard)
        && rule.resource_names.as_ref().is_none_or(Vec::is_empty)
}

/// A page at a time, as a large cluster has megabytes of RBAC.
pub(super) async fn for_each<K>(client: &Client, attempt: &str, mut visit: impl FnMut(K)) -> Result<(), Failure>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let api = Api::<K>::all(client.clone());
    let mut parameters = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = api.list(&parameters).await.map_err(|error| api_failure(attempt, &error))?;
        page.items.into_iter().for_each(&mut visit);
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(());
        }
    }
}
