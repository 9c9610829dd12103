//! One cluster, as identity sees and changes it: aws-auth through its API server, access entries through EKS.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kreach_cloud::aws::sts;
use kreach_net::{Failure, FailureKind};
use kube::{Api, Client};

use super::aws_auth::store;
use super::entries::Lookups;
use super::observed::not_eks;
use super::planner::Write;
use super::{AwsAuth, Backend, EksCluster, Mode, Observed, Plan, Principal, Refusal, Request, planner};
use crate::api_failure;

pub struct Site {
    pub client: Client,
    /// Without it, only aws-auth is seen.
    pub eks: Option<EksCluster>,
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
