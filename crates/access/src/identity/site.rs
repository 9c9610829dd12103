//! One cluster, as identity sees and changes it: aws-auth through its API server, access entries through EKS.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kreach_cloud::aws::sts;
use kreach_net::{Failure, FailureKind};
use kube::{Api, Client};

use super::aws_auth::store;
use super::entries::{EksState, Entry, Lookups};
use super::plan::Write;
use super::principal::Key;
use super::{AwsAuth, Backend, EksCluster, Finding, Mode, Plan, Principal, Refusal, Request, planner};
use crate::api_failure;

pub struct Site {
    pub client: Client,
    /// Without it, only aws-auth is seen.
    pub eks: Option<EksCluster>,
}

#[derive(Debug, Default)]
pub struct Observed {
    pub(super) config_map: ConfigMap,
    /// Empty when the cluster ignores it.
    pub(super) aws_auth: AwsAuth,
    pub(super) eks: Option<EksState>,
    pub warnings: Vec<String>,
}

pub enum Applied {
    /// The changes were made, except any that EKS refused.
    Done { failures: Vec<Refusal> },
    /// Someone else wrote aws-auth first, so nothing was changed. Plan again.
    Raced,
}

impl Site {
    /// `backend` is what is about to be changed, if it is chosen: for aws-auth, entries that may not be read are a warning.
    pub async fn observe(&self, backend: Option<Backend>) -> Result<Observed, Failure> {
        let mut observed = Observed::default();
        if let Some(cluster) = &self.eks {
            let mut state = cluster.describe().await?;
            let is_optional = state.mode != Mode::Api && backend != Some(Backend::AccessEntries);
            match cluster.entries(state.mode).await {
                Ok(entries) => state.entries = entries,
                Err(failure) if failure.kind == FailureKind::Denied && is_optional => {
                    observed
                        .warnings
                        .push(format!("access entries, which override aws-auth, were not checked: {failure}"));
                }
                Err(failure) => return Err(failure),
            }
            observed.eks = Some(state);
        }
        if !observed.ignores_aws_auth() {
            let was_interrupted = observed.entries().any(|(_, entry)| entry.awaits_admin_policy);
            observed.config_map = store::read(&self.client).await.map_err(|failure| match failure.kind {
                FailureKind::Denied if was_interrupted => failure.with_hint(
                    "an interrupted run left an access entry without its policy; `kreach identity migrate` attaches it",
                ),
                _ => failure,
            })?;
            observed.aws_auth = AwsAuth::read(observed.config_map.data.clone().unwrap_or_default());
        }
        Ok(observed)
    }

    /// The IAM principal that this site's client logs in as, if it is one.
    pub async fn caller(&self) -> Result<Option<Principal>, Failure> {
        if let Some(cluster) = &self.eks {
            return Ok(sts::caller_identity(&cluster.aws).await?.arn.parse().ok());
        }
        let review = Api::all(self.client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await;
        let review = review.map_err(|error| api_failure("ask the cluster who is calling", &error))?;
        // The authenticator adds the caller's ARN to every login.
        let extra = review.status.and_then(|status| status.user_info?.extra).unwrap_or_default();
        Ok(extra.get("arn").and_then(|arns| arns.first()?.parse().ok()))
    }

    pub async fn plan(&self, request: &Request) -> Result<Plan, Failure> {
        self.plan_from(&self.observe(request.backend).await?, request).await
    }

    pub(super) async fn plan_from(&self, observed: &Observed, request: &Request) -> Result<Plan, Failure> {
        let mut lookups = Lookups::new();
        if let (Backend::AccessEntries, Some(cluster)) = (observed.backend(request.backend)?, &self.eks) {
            let named = request.mappings.iter().filter_map(|mapping| mapping.spec.principal().ok());
            let new = named.filter(|principal| observed.entry(&principal.key()).is_none()).collect();
            lookups = match cluster.look_up(new, observed.account()).await {
                // The ARNs are then used as they were given, and EKS refuses one whose path is wrong.
                Err(failure) if failure.kind == FailureKind::Denied => Lookups::new(),
                outcome => outcome?,
            };
        }
        planner::plan(observed, request, &lookups)
    }

    pub async fn apply(&self, plan: &Plan) -> Result<Applied, Failure> {
        let failures = match &plan.write {
            None => Vec::new(),
            Some(Write::ConfigMap { current, next }) => match store::write(&self.client, current, next).await? {
                Some(_) => Vec::new(),
                None => return Ok(Applied::Raced),
            },
            Some(Write::Entries { existing, owner, admins }) => {
                self.eks_cluster()?.apply(&plan.changes, existing, owner, admins).await
            }
        };
        Ok(Applied::Done { failures })
    }

    pub(super) fn eks_cluster(&self) -> Result<&EksCluster, Failure> {
        self.eks.as_ref().ok_or_else(not_eks)
    }
}

fn not_eks() -> Failure {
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
