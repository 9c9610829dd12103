//! Who can do what in a cluster, and through which entry, binding or access policy.

mod grant;
mod rbac;

use std::collections::BTreeMap;

pub use grant::{Grant, Through};
use kreach_aws_auth::access::MASTERS;
use kreach_net::Failure;
use rbac::{Rbac, session_for};
use serde::Serialize;

use super::entries::{DeadEntry, Lookup, Lookups};
use super::{Access, Backend, ClusterHandle, Login, Mode, Observed, Principal, Source};

#[derive(Debug, Serialize)]
pub struct Report {
    pub principals: Vec<Holder>,
    /// The accounts of `mapAccounts`, all of whose roles and users can log in.
    pub accounts: Vec<String>,
    /// What every login may do, besides its own grants.
    pub everyone: Vec<Grant>,
    /// What a caller with no login may do, if the API server takes such requests.
    pub anonymous: Vec<Grant>,
    pub warnings: Vec<String>,
    /// Why IAM could not be asked about the principals of the cluster's own account.
    #[serde(skip)]
    pub iam_fault: Option<Failure>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub arn: String,
    #[serde(flatten)]
    pub login: Login,
    pub iam: InIam,
    /// Whether it may do everything, in one session at least.
    pub admin: bool,
    /// It is none yet, but has a well-known way to make itself one.
    pub can_become_admin: bool,
    pub grants: Vec<Grant>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum InIam {
    Exists,
    Gone {
        reason: String,
    },
    /// It is in another account, or IAM could not be asked.
    Unchecked,
}

impl Report {
    /// Whether every login, or a caller with none, is an administrator or can become one.
    pub fn is_open_to_all(&self) -> bool {
        self.everyone.iter().chain(&self.anonymous).any(|grant| grant.makes_admin() || grant.leads_to_admin())
    }
}

impl ClusterHandle {
    /// Fails if any entry, role or binding cannot be read, because the report would then hide rights.
    pub async fn report(&self) -> Result<Report, Failure> {
        let (observed, rbac) = tokio::try_join!(self.observe(Some(Backend::AccessEntries)), Rbac::read(&self.client))?;
        observed.require_readable()?;
        let accounts: Vec<_> = observed.aws_auth.accounts().iter().map(|(id, _)| id.clone()).collect();
        let by_account = rbac.principals().filter(|principal| accounts.contains(&principal.account));
        let by_aws_auth = observed.aws_auth.live().into_iter().map(|(principal, _)| principal);
        let by_entry = observed.entries().map(|(_, entry)| entry.principal.clone());
        let mapped: BTreeMap<_, _> = by_account.chain(by_aws_auth).chain(by_entry).map(|it| (it.key(), it)).collect();

        let lookups = match &self.eks {
            Some(cluster) => cluster.look_up(mapped.values().cloned().collect(), observed.account()).await,
            None => Ok(Lookups::new()),
        };
        let everyone = rbac.grants_to_everyone();
        let holder = |principal: &Principal| {
            let login = observed.who(principal)?;
            let grants = grants(principal, &login.access, &rbac);
            let admin = grants.iter().chain(&everyone).any(Grant::makes_admin);
            let can_become_admin = !admin && grants.iter().chain(&everyone).any(Grant::leads_to_admin);
            let iam = in_iam(lookups.as_ref().ok().and_then(|lookups| lookups.get(&principal.key())));
            Some(Holder { arn: principal.to_string(), login, iam, admin, can_become_admin, grants })
        };
        let principals = mapped.values().filter_map(holder).chain(observed.dead_entries().map(dead)).collect();
        let iam_fault = lookups.err().or_else(|| observed.eks.as_ref()?.unchecked.clone());
        let anonymous = rbac.grants_without_a_login();
        Ok(Report { principals, accounts, everyone, anonymous, warnings: warnings(&observed), iam_fault })
    }
}

fn grants(principal: &Principal, access: &Access, rbac: &Rbac) -> Vec<Grant> {
    let mut grants = Vec::from_iter(access.has_group(MASTERS).then(|| Grant::on_cluster(Through::Masters)));
    let as_masters = access.groups.iter().filter_map(|group| session_for(principal, group, MASTERS));
    grants.extend(as_masters.map(|session| Grant { session: Some(session), ..Grant::on_cluster(Through::Masters) }));
    grants.extend(access.is_node().then(|| Grant::on_cluster(Through::NodeAuthorizer)));
    for (policy, namespaces) in &access.policies {
        let grant = Grant::on_cluster(Through::AccessPolicy { policy: policy.clone() });
        grants.extend(namespaces.iter().map(|namespace| Grant { namespace: Some(namespace.clone()), ..grant.clone() }));
        grants.extend(namespaces.is_empty().then_some(grant));
    }
    grants.extend(rbac.grants_to(principal, access));
    grants
}

fn in_iam(lookup: Option<&Lookup>) -> InIam {
    match lookup {
        Some(Lookup::Found(_)) => InIam::Exists,
        Some(Lookup::Missing) => InIam::Gone {
            reason: "IAM has no such principal, and whoever makes one of that name gets this access".to_owned(),
        },
        None => InIam::Unchecked,
    }
}

fn dead(DeadEntry { entry, cause }: &DeadEntry) -> Holder {
    let source = Source::AccessEntry(entry.principal_arn.clone());
    Holder {
        arn: entry.principal.to_string(),
        login: Login { access: entry.access.clone(), source, rivals: Vec::new() },
        iam: InIam::Gone { reason: format!("{cause}, so this entry lets nobody in") },
        admin: false,
        can_become_admin: false,
        grants: Vec::new(),
    }
}

fn warnings(observed: &Observed) -> Vec<String> {
    let limit = match observed.mode() {
        None => Some("the cluster is not named with `eks`, so IAM and access entries were not read"),
        Some(Mode::ConfigMap) => {
            Some("whoever created the cluster is an administrator too, which EKS does not show in this mode")
        }
        Some(_) => None,
    };
    let faults = (!observed.aws_auth.lint().is_empty())
        .then_some("aws-auth has faults, and entries that have no effect are not listed; see `kreach identity lint`");
    limit.into_iter().chain(faults).map(str::to_owned).collect()
}
