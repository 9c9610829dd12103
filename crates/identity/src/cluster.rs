//! One cluster, as identity sees and changes it: aws-auth through its API server, access entries through EKS.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use kreach_aws_auth::{Ledger, history, store};
use kreach_cloud::aws::sts;
use kreach_k8s::api_failure;
use kreach_net::{Failure, FailureKind};
use kube::{Api, Client};

use super::bindings::Bindings;
use super::entries::Lookups;
use super::evidence::Evidence;
use super::observed::not_eks;
use super::planner::Write;
use super::{Action, AwsAuth, Backend, EksCluster, Mode, Observed, Plan, Principal, Refusal, Request, planner};

/// After this long, plan without RBAC. Access entries must be repairable while the API server is unreachable.
const RBAC_DEADLINE: Duration = Duration::from_secs(20);

/// The clients through which identity reads and changes one cluster.
pub struct ClusterHandle {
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

impl ClusterHandle {
    /// Reads the cluster's aws-auth and access entries. `backend` is the one about to be changed, if chosen. If that is
    /// aws-auth, being denied the access entries is only a warning.
    pub async fn observe(&self, backend: Option<Backend>) -> Result<Observed, Failure> {
        let mut observed = Observed::default();
        if let Some(cluster) = &self.eks {
            let mut state = cluster.describe().await?;
            let is_optional = state.mode != Mode::Api && backend != Some(Backend::AccessEntries);
            match cluster.entries(state.mode).await {
                Ok(entries) => cluster.sort_out(entries, &mut state).await,
                Err(failure) if failure.kind == FailureKind::Denied && is_optional => {
                    observed
                        .warnings
                        .push(format!("access entries, which override aws-auth, were not checked: {failure}"));
                }
                Err(failure) => return Err(failure),
            }
            let unchecked = state.unchecked.iter();
            observed.warnings.extend(unchecked.map(|why| format!("dead access entries were not looked for: {why}")));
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
            observed.aws_auth = AwsAuth::of(&observed.config_map);
            observed.is_missing = observed.config_map.metadata.resource_version.is_none();
        }
        if observed.is_missing {
            match history::last_saved(&self.client).await {
                Ok(saved) => observed.last_saved = saved,
                Err(failure) if failure.kind == FailureKind::Denied => {
                    observed.warnings.push(format!("aws-auth is missing, and its node roles are unknown: {failure}"));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(observed)
    }

    /// The IAM principal that the client logs in as, if it is one.
    pub async fn caller(&self) -> Result<Option<Principal>, Failure> {
        if let Some(cluster) = &self.eks {
            return Ok(sts::caller_identity(&cluster.aws).await?.arn.parse().ok());
        }
        Ok(iam_caller(&self.login().await?).and_then(|arn| arn.parse().ok()))
    }

    async fn login(&self) -> Result<UserInfo, Failure> {
        let review = Api::all(self.client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await;
        let review = review.map_err(|error| api_failure("ask the cluster who is calling", &error))?;
        Ok(review.status.and_then(|status| status.user_info).unwrap_or_default())
    }

    /// The author to record in the history: the IAM caller with its session, or else the Kubernetes user.
    async fn author(&self) -> String {
        let login = self.login().await.unwrap_or_default();
        iam_caller(&login).or(login.username.as_ref()).cloned().unwrap_or_else(|| "someone using kreach".to_owned())
    }

    pub async fn plan(&self, request: &Request) -> Result<Plan, Failure> {
        let observed = self.observe(request.backend).await?;
        let mut evidence = self.evidence(&observed, request).await?;
        self.plan_from(&observed, request, &mut evidence).await
    }

    /// Gathers the evidence that every plan needs.
    pub(super) async fn evidence(&self, observed: &Observed, request: &Request) -> Result<Evidence, Failure> {
        let mut evidence = Evidence::default();
        if !observed.ignores_aws_auth() {
            self.read_bindings(&mut evidence).await;
            if Ledger::read(&observed.config_map).is_ok_and(|ledger| ledger == Ledger::default()) {
                // A login that may only plan cannot read the history, and still sees every unlisted grant.
                let saved = history::last_saved(&self.client).await.ok().flatten();
                evidence.lost_ledger = saved.map(|saved| saved.ledger).unwrap_or_default();
            }
            evidence
                .lost_ledger
                .spend(history::forgotten_digests(&self.client, &observed.config_map).await.into_iter());
        }
        let (Backend::AccessEntries, Some(cluster)) = (observed.backend(request.backend)?, &self.eks) else {
            return Ok(evidence);
        };
        let named = request.mappings.iter().filter_map(|mapping| mapping.spec.principal().ok());
        let new = named.filter(|principal| observed.entry(&principal.key()).is_none()).collect();
        evidence.lookups = match cluster.look_up(new, observed.account()).await {
            // The ARNs are then used as they were given, and EKS refuses one whose path is wrong.
            Err(failure) if failure.kind == FailureKind::Denied => Lookups::new(),
            outcome => outcome?,
        };
        if request.mappings.iter().any(|mapping| mapping.spec.access_policies.is_some()) {
            match cluster.policies().await {
                Ok(policies) => evidence.policies = Some(policies),
                Err(failure) if failure.kind == FailureKind::Denied => {
                    evidence.gaps.push(format!("the names of access policies were not checked: {failure}"));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(evidence)
    }

    /// Plans. If that plan affects existing access, reads RBAC or IAM, which costs more calls, and plans again.
    pub(super) async fn plan_from(
        &self,
        observed: &Observed,
        request: &Request,
        evidence: &mut Evidence,
    ) -> Result<Plan, Failure> {
        let mut plan = planner::plan(observed, request, evidence)?;
        let takes_away = plan.changes.iter().any(|change| matches!(change.action, Action::Update | Action::Remove));
        if observed.ignores_aws_auth() && (takes_away || !plan.refusals.is_empty()) {
            self.read_bindings(evidence).await;
            plan = planner::plan(observed, request, evidence)?;
        }
        if self.eks.is_some() && !plan.admins_at_stake.is_empty() {
            self.look_up_admins(observed, plan.admins_at_stake, evidence).await;
            plan = planner::plan(observed, request, evidence)?;
        }
        Ok(plan)
    }

    pub(super) async fn read_bindings(&self, evidence: &mut Evidence) {
        let read = tokio::time::timeout(RBAC_DEADLINE, Bindings::read(&self.client)).await;
        match read.unwrap_or_else(|_| Err(Failure::unreachable("the API server does not answer"))) {
            Ok(bindings) => evidence.bindings = Some(bindings),
            Err(failure) => {
                evidence.gaps.push(format!("administrators that only RBAC makes are not guarded: {failure}"))
            }
        }
    }

    /// Checks in IAM that `admins` exist. A failed lookup leaves their certainty unchanged.
    pub(super) async fn look_up_admins(
        &self,
        observed: &Observed,
        mut admins: Vec<Principal>,
        evidence: &mut Evidence,
    ) {
        admins.retain(|admin| observed.entry(&admin.key()).is_none() && !evidence.lookups.contains_key(&admin.key()));
        if let Some(cluster) = &self.eks {
            evidence.lookups.extend(cluster.look_up(admins, observed.account()).await.unwrap_or_default());
        }
    }

    pub async fn apply(&self, plan: &Plan) -> Result<Applied, Failure> {
        let failures = match &plan.write {
            None => Vec::new(),
            Some(Write::ConfigMap { current, next }) => {
                match store::write(&self.client, current, next, &self.author().await).await? {
                    Some(_) => Vec::new(),
                    None => return Ok(Applied::Raced),
                }
            }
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

/// The authenticator adds the caller's ARN to every login.
fn iam_caller(login: &UserInfo) -> Option<&String> {
    login.extra.as_ref()?.get("arn")?.first()
}
