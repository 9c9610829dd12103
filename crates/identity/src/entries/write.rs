//! Changes access entries. EKS has no transactions, so rights are given before any are taken away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kreach_aws_auth::access::ADMIN_POLICY;
use kreach_aws_auth::principal::Key;
use kreach_cloud::aws::AwsError;
use kreach_cloud::aws::eks::{
    self, AccessEntry, AccessScope, ConfigChange, NewAccessEntry, PolicyAssociation, UpdateStart,
};
use kreach_net::{Backoff, Failure};
use tokio::time::Instant;

use super::translate::{STANDARD, kind_of};
use super::{EksCluster, Entry, Mode, OWNER_TAG, PENDING_TAG, is_not_found};
use crate::plan::Admins;
use crate::{Access, Change, Reason, Refusal};

/// How long a new entry may stay invisible to other calls.
const CONSISTENCY: Duration = Duration::from_secs(60);
/// How long EKS may take to learn of a new role or user. Terraform's provider waits as long.
const IAM_PROPAGATION: Duration = Duration::from_secs(120);
/// The same, for a principal that IAM did not confirm. It is more likely misspelt than new.
const UNVOUCHED_PROPAGATION: Duration = Duration::from_secs(10);
const MODE_CHANGE: Duration = Duration::from_secs(30 * 60);

impl EksCluster {
    /// Continues after a change fails. If that change was to an administrator, no administrator is removed: the failed
    /// one may have been the replacement.
    pub(crate) async fn apply(
        &self,
        changes: &[Change],
        existing: &BTreeMap<Key, Entry>,
        owner: &str,
        admins: &Admins,
    ) -> Vec<Refusal> {
        let demotes = |change: &Change| admins.before.contains(&change.key()) && !admins.after.contains(&change.key());
        let mut ordered: Vec<_> = changes.iter().collect();
        ordered.sort_by_key(|change| (demotes(change), change.after.is_none()));

        let mut failures = Vec::new();
        let mut admin_failed = false;
        for change in ordered {
            let outcome = match (existing.get(&change.key()), &change.after) {
                _ if admin_failed && demotes(change) => {
                    Err(Failure::rejected("left as it is, because the change for another administrator failed"))
                }
                (None, Some(access)) => {
                    self.create(&change.arn, access, Some(owner), change.dead_entry.as_deref()).await
                }
                (Some(entry), Some(access)) => self.update(entry, access, Some(owner)).await,
                (Some(entry), None) => self.delete(&entry.principal_arn).await,
                (None, None) => self.delete(change.dead_entry.as_ref().unwrap_or(&change.arn)).await,
            };
            if let Err(failure) = outcome {
                admin_failed |= admins.after.contains(&change.key());
                failures.push(change.refused(Reason::Failed, failure.one_line()));
            }
        }
        failures
    }

    /// EKS cannot revive a dead entry, so `dead_entry` is deleted first.
    pub(crate) async fn create(
        &self,
        arn: &str,
        access: &Access,
        owner: Option<&str>,
        dead_entry: Option<&str>,
    ) -> Result<(), Failure> {
        if let Some(dead_entry) = dead_entry {
            self.delete(dead_entry).await?;
        }
        let kind = kind_of(access);
        let is_admin = access.has_admin_policy();
        let tags = owner.map(|owner| (OWNER_TAG, owner)).into_iter().chain(is_admin.then_some((PENDING_TAG, "true")));
        let new = NewAccessEntry {
            principal_arn: arn,
            kind,
            username: (kind == STANDARD).then_some(&access.username),
            kubernetes_groups: (kind == STANDARD).then_some(&access.groups),
            tags: tags.collect(),
        };
        let created = self.create_once_known(&new).await?;
        for (policy, namespaces) in &access.policies {
            if let Err(error) = self.associate(arn, policy, namespaces).await {
                // Delete the incomplete entry. It would override aws-auth and leave the principal with fewer
                // permissions.
                if let Err(error) = self.api().delete(arn).await {
                    tracing::warn!("{arn} is left with an access entry that lacks {policy}: {error}");
                }
                return Err(error.into());
            }
        }
        if is_admin {
            eks::untag_resource(&self.aws, &created.access_entry_arn, &[PENDING_TAG]).await?;
        }
        Ok(())
    }

    /// EKS calls a role that was made seconds ago an invalid principal.
    async fn create_once_known(&self, new: &NewAccessEntry<'_>) -> Result<AccessEntry, AwsError> {
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
        let mut patience = None;
        loop {
            let error = match self.api().create(new).await {
                Err(error) if eks::is_invalid_principal(&error) => error,
                outcome => return outcome,
            };
            if patience.is_none() {
                let exists = self.exists_in_iam(new.principal_arn).await;
                patience = Some(if exists { IAM_PROPAGATION } else { UNVOUCHED_PROPAGATION });
            }
            if Some(started.elapsed()) > patience {
                return Err(error);
            }
            backoff.wait().await;
        }
    }

    async fn exists_in_iam(&self, arn: &str) -> bool {
        let Ok(principal) = arn.parse() else { return false };
        self.namesake(&principal).await.is_ok_and(|found| found.is_some_and(|found| found.arn == arn))
    }

    /// Attaches the policy that an interrupted [`EksCluster::create`] did not.
    pub(crate) async fn finish(&self, entry: &Entry) -> Result<(), Failure> {
        let mut access = entry.access.clone();
        access.policies.insert(ADMIN_POLICY.to_owned(), BTreeSet::new());
        self.update(entry, &access, None).await
    }

    async fn update(&self, entry: &Entry, after: &Access, owner: Option<&str>) -> Result<(), Failure> {
        let arn = &entry.principal_arn;
        let before = &entry.access;
        if let Some(owner) = owner.filter(|owner| entry.owner.as_deref() != Some(owner)) {
            eks::tag_resource(&self.aws, &entry.entry_arn, &[(OWNER_TAG.to_owned(), owner.to_owned())].into()).await?;
        }
        for (policy, namespaces) in
            after.policies.iter().filter(|(name, scope)| before.policies.get(*name) != Some(scope))
        {
            self.associate(arn, policy, namespaces).await?;
        }
        if !after.is_same(&Access { policies: after.policies.clone(), ..before.clone() }) {
            self.api().update(arn, &after.username, &after.groups).await?;
        }
        for policy in before.policies.keys().filter(|name| !after.policies.contains_key(*name)) {
            removed(self.api().disassociate(arn, &self.policy_arn(policy)).await)?;
        }
        if entry.awaits_admin_policy {
            eks::untag_resource(&self.aws, &entry.entry_arn, &[PENDING_TAG]).await?;
        }
        Ok(())
    }

    async fn delete(&self, principal_arn: &str) -> Result<(), Failure> {
        removed(self.api().delete(principal_arn).await)
    }

    async fn associate(&self, arn: &str, policy: &str, namespaces: &BTreeSet<String>) -> Result<(), AwsError> {
        let access_scope = match namespaces.iter().cloned().collect::<Vec<_>>() {
            namespaces if namespaces.is_empty() => AccessScope::Cluster {},
            namespaces => AccessScope::Namespace { namespaces },
        };
        let association = PolicyAssociation { policy_arn: self.policy_arn(policy), access_scope };
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        loop {
            match self.api().associate(arn, &association).await {
                Err(error) if eks::is_unknown_policy(&error) => return Err(error),
                Err(error) if is_not_found(&error) && started.elapsed() < CONSISTENCY => backoff.wait().await,
                outcome => return outcome,
            }
        }
    }

    fn policy_arn(&self, name: &str) -> String {
        format!("arn:{}:eks::aws:cluster-access-policy/{name}", self.aws.partition().id)
    }

    /// Takes one step forward, unless the cluster is there already. There is no way back.
    pub(crate) async fn advance_to(&self, mode: Mode) -> Result<(), Failure> {
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
        let change = ConfigChange::AuthenticationMode(mode.to_string());
        while self.describe().await?.mode < mode {
            if started.elapsed() > MODE_CHANGE {
                return Err(Failure::unreachable(format!("another update of {} is still running", self.name))
                    .with_hint("run this again later"));
            }
            match eks::update_cluster_config(&self.aws, &self.name, &change).await? {
                UpdateStart::Started(update) => {
                    return eks::wait_for_update(&self.aws, &self.name, update, MODE_CHANGE).await;
                }
                UpdateStart::Busy | UpdateStart::Needless => backoff.wait().await,
            }
        }
        Ok(())
    }
}

/// Treats "not found" as success: someone else removed it, or an earlier attempt did and its reply was lost.
fn removed(outcome: Result<(), AwsError>) -> Result<(), Failure> {
    match outcome {
        Err(error) if !is_not_found(&error) => Err(error.into()),
        _ => Ok(()),
    }
}
