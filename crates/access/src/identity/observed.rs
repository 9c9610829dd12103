//! What a cluster had when it was read: aws-auth, and on EKS its mode and access entries.

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_net::Failure;

use super::entries::{EksState, Entry};
use super::principal::Key;
use super::{AwsAuth, Backend, Finding, Mode};

#[derive(Debug, Default)]
pub struct Observed {
    pub(super) config_map: ConfigMap,
    /// Empty when the cluster ignores it.
    pub(super) aws_auth: AwsAuth,
    pub(super) eks: Option<EksState>,
    pub warnings: Vec<String>,
}

pub(super) fn not_eks() -> Failure {
    Failure::invalid("access entries need the cluster's name in EKS")
        .with_hint("give --eks NAME, or `eks` in kreach.yaml")
}

impl From<AwsAuth> for Observed {
    fn from(aws_auth: AwsAuth) -> Self {
        Self { aws_auth, ..Self::default() }
    }
}

impl Observed {
    pub fn ignores_aws_auth(&self) -> bool {
        self.mode() == Some(Mode::Api)
    }

    pub(super) fn mode(&self) -> Option<Mode> {
        self.eks.as_ref().map(|eks| eks.mode)
    }

    /// What is wrong with aws-auth, including entries that an access entry makes void.
    pub fn lint(&self) -> Vec<Finding> {
        let mut findings = self.aws_auth.lint();
        findings.extend(self.aws_auth.live().into_iter().filter_map(|(principal, entry)| {
            let message = format!(
                "an access entry overrides this, and gives {principal} {}",
                self.entry(&principal.key())?.access
            );
            Some(entry.place.warning("overridden", message, "change the access entry instead"))
        }));
        findings
    }

    pub(super) fn backend(&self, chosen: Option<Backend>) -> Result<Backend, Failure> {
        match (chosen, self.mode()) {
            (Some(Backend::AwsAuth), Some(Mode::Api)) => {
                Err(Failure::invalid("this cluster ignores aws-auth: its authentication mode is API"))
            }
            (Some(Backend::AccessEntries), None) => Err(not_eks()),
            (Some(Backend::AccessEntries), Some(Mode::ConfigMap)) => {
                Err(Failure::invalid("this cluster has no access entries: its authentication mode is CONFIG_MAP")
                    .with_hint("`kreach identity migrate --mode API_AND_CONFIG_MAP` turns them on, for good"))
            }
            (Some(Backend::AccessEntries), _) | (None, Some(Mode::Api)) => Ok(Backend::AccessEntries),
            _ => Ok(Backend::AwsAuth),
        }
    }

    /// Text that does not parse may hold anyone, so nothing can be decided from it.
    pub(super) fn require_readable(&self) -> Result<(), Failure> {
        self.aws_auth.unreadable().map_or(Ok(()), |Finding { place, message, fix, .. }| {
            Err(Failure::rejected(format!("aws-auth does not parse at {place}: {message}"))
                .with_hint(format!("{fix}; or run `kreach identity rollback`")))
        })
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.eks.iter().flat_map(|eks| &eks.entries)
    }

    pub(super) fn entry(&self, key: &Key) -> Option<&Entry> {
        self.eks.as_ref()?.entries.get(key)
    }

    /// The cluster's own account.
    pub(super) fn account(&self) -> &str {
        self.eks.as_ref().map_or("", |eks| &eks.account)
    }
}
