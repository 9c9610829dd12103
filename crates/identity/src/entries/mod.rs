//! EKS access entries: reading them, and finding the exact ARNs that they need.

mod dead;
mod translate;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub(super) use dead::DeadEntry;
use futures_util::{StreamExt, TryStreamExt, stream};
use kreach_aws_auth::principal::{Key, Kind};
use kreach_cloud::aws::eks::{self, AccessEntries, AccessScope, DatedAccessEntry, PolicyAssociation};
use kreach_cloud::aws::{Aws, AwsError, iam};
use kreach_net::Failure;
use serde::Serialize;
pub(super) use translate::{kind_of, refuse_service_linked, translate};

use super::mapping::policy_name;
use super::{Access, Principal};

const OWNER_TAG: &str = "kreach.dev/owner";
/// Tags an entry between its creation and the second call that attaches its policy. The entry already overrides
/// aws-auth, so an interrupted administrator has no Kubernetes access, and needs this tag to find and finish it.
const PENDING_TAG: &str = "kreach.dev/awaits-admin-policy";
const CALLS_AT_ONCE: usize = 8;

/// A cluster's authentication mode. It moves only forward, one step at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    ConfigMap,
    ApiAndConfigMap,
    Api,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Mode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let mode =
            [Self::ConfigMap, Self::ApiAndConfigMap, Self::Api].into_iter().find(|mode| mode.to_string() == name);
        mode.ok_or_else(|| format!("{name} is not an authentication mode; write API_AND_CONFIG_MAP or API"))
    }
}

#[derive(Clone)]
pub struct EksCluster {
    pub aws: Aws,
    pub name: String,
}

#[derive(Debug)]
pub(super) struct EksState {
    pub mode: Mode,
    pub account: String,
    /// Those that are in effect, or could not be checked.
    pub entries: BTreeMap<Key, Entry>,
    pub dead: Vec<DeadEntry>,
    /// Why IAM could not tell which entries are dead.
    pub unchecked: Option<Failure>,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub principal: Principal,
    /// As EKS has it, path included.
    pub principal_arn: String,
    pub entry_arn: String,
    pub kind: String,
    /// A node type's rights are given as aws-auth would write them.
    pub access: Access,
    pub owner: Option<String>,
    pub awaits_admin_policy: bool,
    /// In seconds since 1970.
    pub created: Option<f64>,
    /// Differs for an entry that was changed or made again.
    pub revision: String,
}

/// What IAM says of a principal in the cluster's account. Other accounts cannot be asked.
#[derive(Debug, Clone)]
pub(super) enum Lookup {
    Found(String),
    Missing,
}

pub(super) type Lookups = BTreeMap<Key, Lookup>;

impl Entry {
    fn new(dated: DatedAccessEntry, policies: Vec<PolicyAssociation>) -> Option<Self> {
        let found = dated.entry;
        let revision = format!("{} {:?}", found.access_entry_arn, dated.modified_at);
        let mut access = translate::node_access(&found.kind).unwrap_or_else(|| Access {
            username: found.username.unwrap_or_default(),
            groups: found.kubernetes_groups.unwrap_or_default(),
            ..Access::default()
        });
        for PolicyAssociation { policy_arn, access_scope } in policies {
            let namespaces = match access_scope {
                AccessScope::Cluster {} => Vec::new(),
                AccessScope::Namespace { namespaces } if namespaces.is_empty() => continue,
                AccessScope::Namespace { namespaces } => namespaces,
            };
            access.policies.insert(policy_name(&policy_arn).to_owned(), namespaces.into_iter().collect());
        }
        let mut tags = found.tags.unwrap_or_default();
        Some(Self {
            principal: found.principal_arn.parse().ok()?,
            principal_arn: found.principal_arn,
            entry_arn: found.access_entry_arn,
            kind: found.kind,
            access,
            owner: tags.remove(OWNER_TAG),
            awaits_admin_policy: tags.contains_key(PENDING_TAG),
            created: dated.created_at,
            revision,
        })
    }
}

impl EksCluster {
    fn api(&self) -> AccessEntries<'_> {
        AccessEntries { aws: &self.aws, cluster: &self.name }
    }

    /// All but the entries.
    pub(super) async fn describe(&self) -> Result<EksState, Failure> {
        let cluster = eks::describe_cluster(&self.aws, &self.name).await?;
        let mode = cluster.access_config.and_then(|config| config.authentication_mode);
        let mode = mode.map_or(Ok(Mode::ConfigMap), |mode| mode.parse()).map_err(Failure::rejected)?;
        let account = cluster.arn.split(':').nth(4).unwrap_or_default().to_owned();
        Ok(EksState { mode, account, entries: BTreeMap::new(), dead: Vec::new(), unchecked: None })
    }

    pub(super) async fn entries(&self, mode: Mode) -> Result<Vec<Entry>, Failure> {
        let arns = if mode == Mode::ConfigMap { Vec::new() } else { self.api().list().await? };
        let read =
            async |arn: String| match tokio::try_join!(self.api().describe_dated(&arn), self.api().policies(&arn)) {
                Ok((entry, policies)) => Ok(Entry::new(entry, policies)),
                Err(error) if is_not_found(&error) => Ok(None),
                Err(error) => Err(error),
            };
        let entries: Vec<_> = stream::iter(arns).map(read).buffered(CALLS_AT_ONCE).try_collect().await?;
        Ok(entries.into_iter().flatten().collect())
    }

    /// The names of all access policies.
    pub(super) async fn policies(&self) -> Result<BTreeSet<String>, Failure> {
        Ok(eks::list_access_policies(&self.aws).await?.into_iter().map(|policy| policy.name).collect())
    }

    /// Looks up only the principals in `account`. IAM cannot see other accounts, and a role of the same name here is a
    /// different role.
    pub(super) async fn look_up(&self, principals: Vec<Principal>, account: &str) -> Result<Lookups, Failure> {
        let ask = async |principal: Principal| {
            let found = self.namesake(&principal).await?.map(|found| found.arn);
            // A user under another path is someone else.
            let found = found.filter(|arn| arn.parse().is_ok_and(|found: Principal| found.key() == principal.key()));
            Ok((principal.key(), found.map_or(Lookup::Missing, Lookup::Found)))
        };
        let principals = principals.into_iter().filter(|principal| self.can_look_up(principal, account));
        stream::iter(principals).map(ask).buffered(CALLS_AT_ONCE).try_collect().await
    }

    fn can_look_up(&self, principal: &Principal, account: &str) -> bool {
        principal.account == account
            && principal.partition == self.aws.partition().id
            && matches!(principal.kind, Kind::Role | Kind::User)
    }

    /// The role or user with this name in the caller's account.
    async fn namesake(&self, principal: &Principal) -> Result<Option<iam::Identity>, Failure> {
        match principal.kind {
            Kind::Role => iam::role(&self.aws, &principal.name).await,
            _ => iam::user(&self.aws, &principal.name).await,
        }
    }
}

fn is_not_found(error: &AwsError) -> bool {
    error.code() == Some("ResourceNotFoundException")
}
