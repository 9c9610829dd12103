//! A tunnel keeps the cloud login of the call that started it. These are the variables by which a later call can tell
//! that it means another.

use std::collections::BTreeMap;

use kreach_cluster::config::ClusterSpec;
use kreach_cluster::digest::digest;
use serde::{Deserialize, Serialize};

/// None of them holds a secret.
const OF_AWS: [&str; 3] = ["AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_ROLE_ARN"];
const OF_AZURE: [&str; 3] = ["AZURE_CLIENT_ID", "ARM_CLIENT_ID", "AZURE_CONFIG_DIR"];
const OF_GOOGLE: [&str; 6] = [
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT",
    "CLOUDSDK_ACTIVE_CONFIG_NAME",
    "CLOUDSDK_CORE_ACCOUNT",
    "CLOUDSDK_CONFIG",
];

/// A digest of each that is set.
#[derive(Serialize, Deserialize)]
pub(super) struct LoginVariables(BTreeMap<String, String>);

impl LoginVariables {
    pub(super) fn current() -> Self {
        let of =
            |name: &str| Some((name.to_owned(), digest(std::env::var(name).ok().filter(|it| !it.is_empty())?.into())));
        Self(OF_AWS.into_iter().chain(OF_AZURE).chain(OF_GOOGLE).filter_map(of).collect())
    }

    /// The first that matters to this cluster, and that differs in this process.
    pub(super) fn changed(&self, spec: &ClusterSpec) -> Option<&'static str> {
        let clouds =
            [(spec.eks.is_some(), &OF_AWS[..]), (spec.aks.is_some(), &OF_AZURE), (spec.gke.is_some(), &OF_GOOGLE)];
        let mut names = clouds.into_iter().filter(|(is_used, _)| *is_used).flat_map(|(_, names)| names).copied();
        let now = Self::current();
        names.find(|name| self.0.get(*name) != now.0.get(*name))
    }
}
