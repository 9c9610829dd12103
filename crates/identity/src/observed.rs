//! What a cluster had when it was read: aws-auth, and on EKS its mode and access entries.

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_aws_auth::history::LastSaved;
use kreach_aws_auth::principal::Key;
use kreach_net::Failure;

use super::entries::{DeadEntry, EksState, Entry};
use super::{AwsAuth, Backend, Finding, Mode, Place, Principal};

#[derive(Debug, Default)]
pub struct Observed {
    pub(super) config_map: ConfigMap,
    /// Empty when the cluster ignores it.
    pub(super) aws_auth: AwsAuth,
    /// The cluster reads aws-auth, and there is none.
    pub(super) is_missing: bool,
    /// What a missing aws-auth held, if that is known.
    pub(super) last_saved: Option<LastSaved>,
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
        findings.extend(self.in_other_partitions());
        findings.extend(self.is_missing.then(|| self.missing()));
        findings.extend(self.dead_entries().map(|dead| {
            let fix = "apply its mapping again, or delete the entry";
            Place::new("access entries", 0).error("dead-entry", dead.to_string(), fix)
        }));
        findings
    }

    /// The cluster's partition, inferred from principals that are known to log in.
    pub(super) fn partition(&self, caller: Option<&Principal>) -> Option<String> {
        let by_entry = self.entries().map(|(_, entry)| entry.principal.clone()).next();
        let node = || self.aws_auth.live().into_iter().find(|(_, entry)| entry.access.is_node()).map(|(role, _)| role);
        caller.cloned().or(by_entry).or_else(node).map(|principal| principal.partition)
    }

    /// A cluster takes logins from one partition only.
    fn in_other_partitions(&self) -> Vec<Finding> {
        let live = self.aws_auth.live();
        let first = live.first().map(|(principal, _)| principal.partition.clone());
        let Some(home) = self.partition(None).or(first) else { return Vec::new() };
        let mut findings = Vec::new();
        for (principal, entry) in live.iter().filter(|(principal, _)| principal.partition != home) {
            let message = format!("{principal} and the entries in the partition {home} cannot both log in");
            findings.push(entry.place.warning("other-partition", message, "write the cluster's partition in each ARN"));
        }
        findings
    }

    fn missing(&self) -> Finding {
        let place = Place::new("aws-auth", 0);
        let let_someone_in = |saved: &&LastSaved| {
            saved.aws_auth.live().iter().any(|(principal, _)| self.entry(&principal.key()).is_none())
        };
        match self.last_saved.as_ref().filter(let_someone_in) {
            Some(LastSaved { version, .. }) => place.error(
                "missing",
                "the ConfigMap was deleted, so the nodes and people that it mapped cannot log in",
                format!("run `kreach identity rollback --to {version}`"),
            ),
            None => place.warning(
                "missing",
                "the ConfigMap does not exist, so it lets in no node and no person",
                "`kreach identity apply` creates it; it is not needed if everyone has an access entry",
            ),
        }
    }

    /// Why an access entry of `principal` lets nobody in, if it has such an entry.
    pub fn dead_entry(&self, principal: &Principal) -> Option<String> {
        self.dead_entries().find(|dead| dead.entry.principal.key() == principal.key()).map(ToString::to_string)
    }

    pub(super) fn dead_entries(&self) -> impl Iterator<Item = &DeadEntry> {
        self.eks.iter().flat_map(|eks| &eks.dead)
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

    /// Fails if aws-auth does not parse. The unparsed text could map anyone, so no plan is safe.
    pub(super) fn require_readable(&self) -> Result<(), Failure> {
        self.aws_auth.unreadable().map_or(Ok(()), |Finding { place, message, fix, .. }| {
            Err(Failure::rejected(format!("aws-auth does not parse at {place}: {message}"))
                .with_hint(format!("{fix}; or run `kreach identity rollback`")))
        })
    }

    /// Those that are in effect.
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
