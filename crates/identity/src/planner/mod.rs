//! Decides what to change. Pure: the same observation, evidence and request always give the same plan.

mod mappings;
mod removals;
mod restore;
mod settle;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_aws_auth::Ledger;
use kreach_aws_auth::principal::Key;
use kreach_net::Failure;
use serde::Serialize;

use super::entries::Entry;
use super::evidence::Evidence;
use super::overrides::Overrides;
use super::plan::Admins;
use super::{Access, Backend, Change, Mapping, Observed, Principal, Refusal, Unlisted, unlisted};

/// All that one owner wants. What it owns and no longer lists is removed.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub mappings: Vec<Mapping>,
    pub owner: String,
    /// `None` is aws-auth, unless the cluster ignores it.
    pub backend: Option<Backend>,
    /// Sets the guards aside, and takes entries from other owners.
    pub force: bool,
    /// The digests of refusals to let through.
    pub confirmed: Vec<String>,
    /// The owners whose entries may be taken. The guards still apply.
    pub take_over_from: Vec<String>,
    /// Whose own access is guarded.
    pub caller: Option<Principal>,
    /// Mappings that are gone. A forced one passes the guards; an inherited one takes an unowned entry with it.
    pub(super) departed: Vec<Mapping>,
    /// Set when nobody reads the plan, so that a mass removal is held.
    pub(super) unattended: Option<Unattended>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Unattended {
    /// How many entries were removed just before this plan.
    pub recent_removals: usize,
    /// The mappings may have been deleted along with their CRD, so even one removal needs confirmation.
    pub distrusts_absence: bool,
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub backend: Backend,
    pub changes: Vec<Change>,
    pub refusals: Vec<Refusal>,
    /// The changes that the refusals stand against, where they could be worked out.
    pub refused: Vec<Change>,
    /// Refusals that an override let through.
    pub overridden: Vec<Refusal>,
    /// Grants that stay, though no mapping lists them and no owner holds them.
    pub unlisted: Vec<Unlisted>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) write: Option<Write>,
    /// The administrators before and after, if the plan would change who they are.
    #[serde(skip)]
    pub(super) admins_at_stake: Vec<Principal>,
    /// The digest of the mass removal that is held, if one is.
    #[serde(skip)]
    pub(super) mass_removal: Option<String>,
}

#[derive(Debug)]
pub(super) enum Write {
    ConfigMap { current: Box<ConfigMap>, next: Box<ConfigMap> },
    Entries { existing: BTreeMap<Key, Entry>, owner: String, admins: Admins },
}

impl Plan {
    pub(super) fn empty(backend: Backend, observed: &Observed, evidence: &Evidence) -> Self {
        let dead = observed.dead_entries().map(ToString::to_string);
        Self {
            backend,
            changes: Vec::new(),
            refusals: Vec::new(),
            refused: Vec::new(),
            overridden: Vec::new(),
            unlisted: Vec::new(),
            warnings: observed.warnings.iter().chain(&evidence.gaps).cloned().chain(dead).collect(),
            write: None,
            admins_at_stake: Vec::new(),
            mass_removal: None,
        }
    }

    pub fn writes_nothing(&self) -> bool {
        self.write.is_none()
    }
}

impl Request {
    pub fn new(owner: &str, mappings: Vec<Mapping>) -> Self {
        Self { owner: owner.to_owned(), mappings, ..Self::default() }
    }
}

/// Checks that an owner's name can be the value of an AWS tag.
pub fn owner_name(name: &str) -> Result<String, &'static str> {
    let is_valid = (1..=63).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    is_valid.then(|| name.to_owned()).ok_or("use 1 to 63 letters, digits and `-_./`")
}

/// What the backend holds for one principal.
#[derive(Debug, Clone, Default)]
struct CurrentEntry {
    access: Option<Access>,
    owner: Option<String>,
    /// It must be written again even if its access is right.
    unsettled: bool,
    /// An access entry that no longer lets anyone in.
    dead: Option<Entry>,
}

struct Planner<'a> {
    observed: &'a Observed,
    request: &'a Request,
    evidence: &'a Evidence,
    /// The cluster's, if anything shows it.
    partition: Option<String>,
    ledger: Ledger,
    held: BTreeMap<Key, CurrentEntry>,
    plan: Plan,
}

pub(super) fn plan(observed: &Observed, request: &Request, evidence: &Evidence) -> Result<Plan, Failure> {
    let backend = observed.backend(request.backend)?;
    let (ledger, held) = match backend {
        Backend::AwsAuth => {
            observed.require_readable()?;
            let mut ledger = Ledger::read(&observed.config_map)?;
            // Ownership is not brought back with these: removing the annotation is how people disown every entry.
            ledger.unproven.extend(evidence.lost_ledger.unproven.iter().cloned());
            ledger.keep_used_overrides(&evidence.lost_ledger);
            let held = held_in_aws_auth(observed, &ledger);
            (ledger, held)
        }
        Backend::AccessEntries => (Ledger::default(), held_in_entries(observed)),
    };
    let mut plan = Plan::empty(backend, observed, evidence);
    if !observed.is_missing && evidence.lost_ledger.owners.values().any(|owner| *owner == request.owner) {
        let warning = "aws-auth has lost its record of owners, as after `kubectl replace`, so no entry is removed \
                       until it has been adopted again";
        plan.warnings.push(warning.to_owned());
    }
    let partition = observed.partition(request.caller.as_ref());
    let mut planner = Planner { observed, request, evidence, partition, ledger, held, plan };
    let mut listed = planner.take_mappings();
    planner.prune(&listed);
    planner.restore_nodes();
    planner.settle();
    listed.extend(planner.plan.changes.iter().map(Change::key));
    planner.plan.unlisted = unlisted::find(observed, evidence, backend, &listed);
    Ok(planner.plan)
}

fn held_in_aws_auth(observed: &Observed, ledger: &Ledger) -> BTreeMap<Key, CurrentEntry> {
    let mut held = BTreeMap::<_, CurrentEntry>::new();
    for (key, rivals) in observed.aws_auth.winners() {
        let access = rivals.last().map(|entry| entry.access.clone());
        held.insert(key, CurrentEntry { access, unsettled: rivals.len() > 1, ..CurrentEntry::default() });
    }
    for (key, owner) in &ledger.owners {
        held.entry(key.clone()).or_default().owner = Some(owner.clone());
    }
    held
}

fn held_in_entries(observed: &Observed) -> BTreeMap<Key, CurrentEntry> {
    let dead = |entry: &Entry| CurrentEntry {
        owner: entry.owner.clone(),
        dead: Some(entry.clone()),
        ..CurrentEntry::default()
    };
    let live = |entry: &Entry| CurrentEntry {
        access: Some(entry.access.clone()),
        owner: entry.owner.clone(),
        unsettled: entry.awaits_admin_policy,
        dead: None,
    };
    let dead = observed.dead_entries().map(|found| (found.entry.principal.key(), dead(&found.entry)));
    dead.chain(observed.entries().map(|(key, entry)| (key.clone(), live(entry)))).collect()
}

impl Planner<'_> {
    fn overrides(&self) -> Overrides<'_> {
        Overrides { force: self.request.force, confirmed: &self.request.confirmed, spent: &self.ledger.spent }
    }

    /// Access entries have no ledger of spent digests, so a digest covers the entry's own identity and age.
    fn occasion(&self, key: &Key) -> &str {
        self.observed.entry(key).map_or("", |entry| &entry.revision)
    }

    fn warn(&mut self, principal: &Principal, warning: &str) {
        self.plan.warnings.push(format!("{principal}: {warning}"));
    }
}
