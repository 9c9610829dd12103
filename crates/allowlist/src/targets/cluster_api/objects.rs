//! Reads and patches objects in the management cluster, at whichever API version it prefers.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kreach_k8s::{api_failure, lost_race};
use kreach_net::{Failure, FailureKind};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::targets::Outcome;

pub(crate) const GROUP: &str = "infrastructure.cluster.x-k8s.io";

pub(super) struct Objects(pub Client);

pub(super) struct Object {
    api: Api<DynamicObject>,
    name: String,
    title: String,
}

impl Objects {
    pub(super) async fn infrastructure(
        &self,
        kind: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Object, Failure> {
        namespace.into_iter().chain([name]).try_for_each(check_name)?;
        let absent = || {
            Failure::missing(format!("this cluster has no {kind} objects"))
                .with_hint("point KUBECONFIG at the management cluster")
        };
        let group = kube::discovery::group(&self.0, GROUP).await.map_err(|error| match error {
            kube::Error::Discovery(_) => absent(),
            error => api_failure(&format!("look up {kind}"), &error),
        })?;
        // Providers share the group, and need not serve its preferred version.
        let mut kinds = group.resources_by_stability().into_iter();
        let (resource, _) = kinds.find(|(resource, _)| resource.kind == kind).ok_or_else(absent)?;
        let (api, title) = match namespace {
            Some(space) => (Api::namespaced_with(self.0.clone(), space, &resource), format!("{kind} {space}/{name}")),
            None => (Api::all_with(self.0.clone(), &resource), format!("{kind} {name}")),
        };
        Ok(Object { api, name: name.to_owned(), title })
    }

    pub(super) async fn secret(&self, namespace: &str, name: &str) -> Result<SecretData, Failure> {
        check_name(name)?;
        let title = format!("the Secret {namespace}/{name}");
        let secret = Api::<Secret>::namespaced(self.0.clone(), namespace).get(name).await;
        let data = secret.map_err(|error| api_failure(&format!("read {title}"), &error))?.data.unwrap_or_default();
        let values = data.into_iter().map(|(key, value)| (key, String::from_utf8_lossy(&value.0).trim().into()));
        Ok(SecretData { title, values: values.collect() })
    }

    pub(super) async fn namespace_labels(&self, name: &str) -> Result<BTreeMap<String, String>, Failure> {
        let found = Api::<Namespace>::all(self.0.clone()).get(name).await;
        let found = found.map_err(|error| api_failure(&format!("read the namespace {name}"), &error))?;
        Ok(found.metadata.labels.unwrap_or_default())
    }
}

/// A name becomes part of a URL.
fn check_name(name: &str) -> Result<(), Failure> {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(plain) {
        return Ok(());
    }
    Err(Failure::invalid(format!("{name:?} is not the name of a Kubernetes object")))
}

/// A Secret's values.
pub(super) struct SecretData {
    title: String,
    values: BTreeMap<String, SecretString>,
}

impl SecretData {
    pub(super) fn get(&self, key: &str) -> Result<&SecretString, Failure> {
        let lacking = || Failure::new(FailureKind::Missing, format!("{} has no key `{key}`", self.title));
        self.values.get(key).ok_or_else(lacking)
    }
}

impl Object {
    pub(super) async fn get(&self) -> Result<Value, Failure> {
        Ok(json!(self.api.get(&self.name).await.map_err(|error| api_failure(&format!("read {self}"), &error))?))
    }

    /// The patch holds the version that it was made from, so a concurrent edit is never lost.
    pub(super) async fn patch(&self, patch: Value) -> Result<Outcome, Failure> {
        let parameters = PatchParams { field_manager: Some("kreach".to_owned()), ..PatchParams::default() };
        // Otherwise a provider too old to have the field would drop it without a word.
        match self.api.patch(&self.name, &parameters.validation_strict(), &Patch::Merge(patch)).await {
            Ok(_) => Ok(Outcome::Written),
            Err(error) if lost_race(&error) => Ok(Outcome::Busy),
            Err(error) => Err(api_failure(&format!("edit {self}"), &error)),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)
    }
}
