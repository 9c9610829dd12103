//! Decides what to change. Pure: the same observation and request always give the same plan.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_net::Failure;
use serde::Serialize;

use super::aws_auth::{Ledger, store};
use super::entries::{self, Lookup, Lookups};
use super::guards::Guards;
use super::plan::Admins;
use super::principal::Key;
use super::{Access, Action, Backend, Change, Mapping, Observed, Principal, Reason, Refusal};

/// All that one owner wants. What it owns and no longer lists is removed.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub mappings: Vec<Mapping>,
    pub owner: String,
    /// `None` is aws-auth, unless the cluster ignores it.
    pub backend: Option<Backend>,
    /// Sets the guards aside, and takes entries from other owners.
    pub force: bool,
    /// Whose own access is guarded.
    pub caller: Option<Principal>,
    /// Entries to leave as they are, though no valid mapping lists them.
    pub(super) kept: BTreeSet<Key>,
    /// Mappings that are gone. A forced one passes the guards; an inherited one takes an unowned entry with it.
    pub(super) departed: Vec<Mapping>,
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub backend: Backend,
    pub changes: Vec<Change>,
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) write: Option<Write>,
}

#[derive(Debug)]
pub(super) enum Write {
    ConfigMap { current: Box<ConfigMap>, next: Box<ConfigMap> },
    Entries { existing: BTreeMap<Key, entries::Entry>, owner: String, admins: Admins },
}

impl Plan {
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
struct Held {
    access: Option<Access>,
    owner: Option<String>,
    /// It must be written again even if its access is right.
    unsettled: bool,
}

struct Planner<'a> {
    observed: &'a Observed,
    request: &'a Request,
    lookups: &'a Lookups,
    held: BTreeMap<Key, Held>,
    plan: Plan,
}

pub(super) fn plan(observed: &Observed, request: &Request, lookups: &Lookups) -> Result<Plan, Failure> {
    let backend = observed.backend(request.backend)?;
    let held = match backend {
        Backend::AwsAuth => held_in_aws_auth(observed)?,
        Backend::AccessEntries => held_in_entries(observed),
    };
    let warnings = observed.warnings.clone();
    let plan = Plan { backend, changes: Vec::new(), refusals: Vec::new(), warnings, write: None };
    let mut planner = Planner { observed, request, lookups, held, plan };
    let listed = planner.take_mappings();
    planner.prune(&listed);
    planner.settle();
    Ok(planner.plan)
}

fn held_in_aws_auth(observed: &Observed) -> Result<BTreeMap<Key, Held>, Failure> {
    observed.require_readable()?;
    let mut held = BTreeMap::<_, Held>::new();
    for (key, rivals) in observed.aws_auth.winners() {
        let access = rivals.last().map(|entry| entry.access.clone());
        held.insert(key, Held { access, owner: None, unsettled: rivals.len() > 1 });
    }
    for (key, owner) in Ledger::read(&observed.config_map)?.0 {
        held.entry(key).or_default().owner = Some(owner);
    }
    Ok(held)
}

fn held_in_entries(observed: &Observed) -> BTreeMap<Key, Held> {
    let held = |entry: &entries::Entry| Held {
        access: Some(entry.access.clone()),
        owner: entry.owner.clone(),
        unsettled: entry.awaits_admin_policy,
    };
    observed.entries().map(|(key, entry)| (key.clone(), held(entry))).collect()
}

impl Planner<'_> {
    /// Plans each mapping on its own, and gives every principal that is named.
    fn take_mappings(&mut self) -> BTreeSet<Key> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        let mut in_order = Vec::new();
        for mapping in &self.request.mappings {
            match mapping.spec.principal() {
                Ok(principal) => {
                    claims.entry(principal.key()).or_default().push(mapping.name.as_str());
                    in_order.push((principal, mapping));
                }
                Err(why) => {
                    let message = format!("{}: {why}", mapping.name);
                    self.plan.refusals.push(Refusal { reason: Reason::Invalid, message, key: None });
                }
            }
        }
        let mut listed = BTreeSet::new();
        for (principal, mapping) in in_order.into_iter().filter(|(principal, _)| listed.insert(principal.key())) {
            let outcome = match &claims[&principal.key()][..] {
                [_] => self.change_for(&principal, mapping),
                names => Err((Reason::Conflict, format!("it is mapped by {}; keep one", names.join(" and ")))),
            };
            match outcome {
                Ok(change) => self.plan.changes.extend(change),
                Err((reason, why)) => self.plan.refusals.push(Refusal::of(&principal, reason, why)),
            }
        }
        listed
    }

    fn change_for(&mut self, principal: &Principal, mapping: &Mapping) -> Result<Option<Change>, (Reason, String)> {
        let Held { access: before, owner, unsettled } = self.held.get(&principal.key()).cloned().unwrap_or_default();
        let after = self.wanted(principal, mapping).map_err(|why| (Reason::Invalid, why))?;
        let forced = self.request.force || mapping.force;
        let is_ours = owner.as_ref() == Some(&self.request.owner);
        let is_right = before.as_ref().is_some_and(|before| before.is_same(&after)) && !unsettled;
        self.warn_about(principal, &after);

        if let Some(other) = owner.filter(|_| !is_ours && !forced && before.is_some()) {
            return Err((Reason::OwnedByOther, format!("its entry belongs to the owner `{other}`")));
        }
        if mapping.inherited && !(is_ours || is_right || forced) {
            let now = self.observed.aws_auth.logins().remove(&principal.key());
            if !now.as_ref().is_some_and(|now| mapping.spec.access().is_ok_and(|wanted| wanted.is_same(now))) {
                let now = now.map_or_else(|| "no access".to_owned(), |access| access.to_string());
                return Err((Reason::TakeoverHeld, format!("the operator before left it with {now}, not as mapped")));
            }
        }
        let mut change = Change::new(principal.clone(), before, Some(after), forced);
        change.repairs_drift = mapping.was_applied;
        match change.action {
            _ if is_right && is_ours => return Ok(None),
            _ if is_right => change.action = Action::Adopt,
            Action::Add if self.plan.backend == Backend::AccessEntries => {
                change.arn = match self.lookups.get(&principal.key()) {
                    Some(Lookup::Found(arn)) => arn.clone(),
                    Some(Lookup::Missing) => return Err((Reason::Invalid, "IAM has no such principal".to_owned())),
                    None => principal.with_path(),
                };
                entries::refuse_service_linked(&change.arn).map_err(|why| (Reason::Invalid, why))?;
            }
            Action::Update if !is_ours => self.warn(principal, "this takes over an entry that someone else wrote"),
            _ => {}
        }
        Ok(Some(change))
    }

    /// A mapping's access as the backend would hold it.
    fn wanted(&self, principal: &Principal, mapping: &Mapping) -> Result<Access, String> {
        let access = mapping.spec.access()?;
        if self.plan.backend == Backend::AwsAuth {
            return if access.policies.is_empty() {
                Ok(access)
            } else {
                Err("aws-auth cannot hold access policies; use the access-entries backend".to_owned())
            };
        }
        let existing = self.observed.entry(&principal.key());
        if existing.is_some_and(|entry| entry.access.is_same(&access)) {
            return Ok(access);
        }
        let access = entries::translate(principal, &access, self.observed.account())?;
        match existing.filter(|entry| entry.kind != entries::kind_of(&access)) {
            Some(entry) => Err(format!("its access entry has the type {}, which EKS cannot change", entry.kind)),
            None => Ok(access),
        }
    }

    fn warn_about(&mut self, principal: &Principal, access: &Access) {
        if self.plan.backend == Backend::AwsAuth
            && let Some(entry) = self.observed.entry(&principal.key())
        {
            self.warn(principal, &format!("an access entry overrides aws-auth, and gives {}", entry.access));
        }
        if access.username.is_empty() {
            self.warn(principal, "it has no username, which some API servers and audit logs need");
        }
    }

    fn warn(&mut self, principal: &Principal, warning: &str) {
        self.plan.warnings.push(format!("{principal}: {warning}"));
    }

    fn prune(&mut self, listed: &BTreeSet<Key>) {
        let Request { owner, departed, kept, force, .. } = self.request;
        let departed: BTreeMap<_, _> =
            departed.iter().filter_map(|gone| Some((gone.spec.principal().ok()?.key(), gone))).collect();
        let in_aws_auth: BTreeMap<_, _> =
            self.observed.aws_auth.live().into_iter().map(|(principal, _)| (principal.key(), principal)).collect();
        for (key, held) in std::mem::take(&mut self.held) {
            let gone = departed.get(&key);
            let left_by = |gone: &&Mapping| {
                gone.inherited && gone.spec.access().ok().zip(held.access.as_ref()).is_some_and(|(a, b)| a.is_same(b))
            };
            let is_ours = held.owner.as_ref().map_or_else(|| gone.is_some_and(left_by), |holder| holder == owner);
            if !is_ours || listed.contains(&key) || kept.contains(&key) {
                continue;
            }
            let spelled = self.observed.entry(&key).map(|entry| &entry.principal).or(in_aws_auth.get(&key));
            let Some(principal) = spelled.cloned().or_else(|| key.as_str().parse().ok()) else { continue };
            match self.plan.backend {
                Backend::AwsAuth if self.observed.entry(&key).is_some() => {
                    self.warn(&principal, "its access entry stays, so it keeps its access")
                }
                Backend::AccessEntries if in_aws_auth.contains_key(&key) => {
                    self.warn(&principal, "its entry in aws-auth applies again")
                }
                _ => {}
            }
            self.plan.changes.push(Change::new(
                principal,
                held.access,
                None,
                *force || gone.is_some_and(|gone| gone.force),
            ));
        }
    }

    fn guards(&self) -> Guards<'_> {
        Guards { observed: self.observed, backend: self.plan.backend, caller: self.request.caller.as_ref() }
    }

    /// Leaves out changes until those that remain pass the guards and can be written.
    fn settle(&mut self) {
        while !self.plan.changes.is_empty() {
            let refusals = self.guards().refusals(&self.plan.changes);
            let refusals = match if refusals.is_empty() { self.write() } else { Err(refusals) } {
                Ok(write) => return self.plan.write = Some(write),
                Err(refusals) => refusals,
            };
            let refused: BTreeSet<_> = refusals.iter().filter_map(|refusal| refusal.key.as_ref()).collect();
            self.plan.changes.retain(|change| !refused.contains(&change.key()));
            self.plan.refusals.extend(refusals);
        }
    }

    /// Fails with at least one of the changes refused.
    fn write(&self) -> Result<Write, Vec<Refusal>> {
        let (Observed { config_map, aws_auth, .. }, changes, owner) =
            (self.observed, &self.plan.changes, &self.request.owner);
        if self.plan.backend == Backend::AccessEntries {
            let existing = self.observed.entries().map(|(key, entry)| (key.clone(), entry.clone())).collect();
            return Ok(Write::Entries { existing, owner: owner.clone(), admins: self.guards().admins(changes) });
        }
        // Blames the changes that `is_cause` picks out, or all of them if it picks none.
        let blame = |is_cause: &dyn Fn(&Change) -> bool, why: &str| {
            let causes: Vec<_> = changes.iter().filter(|change| is_cause(change)).collect();
            let causes = if causes.is_empty() { changes.iter().collect() } else { causes };
            causes.iter().map(|change| change.refused(Reason::Unwritable, why)).collect::<Vec<_>>()
        };
        let edited = |changes: &[Change]| {
            let in_text = changes.iter().filter(|change| !matches!(change.action, Action::Adopt | Action::Forget));
            aws_auth.edited(&in_text.map(|change| (&change.principal, change.after.as_ref())).collect::<Vec<_>>())
        };
        let after = edited(changes).ok_or_else(|| {
            let why = "aws-auth cannot be edited here without changing other entries; write out its YAML anchors";
            blame(&|change| change.before.is_some() && edited(std::slice::from_ref(change)).is_none(), why)
        })?;
        let mut ledger = Ledger::read(config_map).unwrap_or_default();
        for change in changes {
            match change.after {
                Some(_) => ledger.0.insert(change.key(), owner.clone()),
                None => ledger.0.remove(&change.key()),
            };
        }
        let next = store::successor(config_map, &after, &ledger);
        match store::too_large(config_map, &next) {
            Some(why) => Err(blame(&Change::takes_more_room, &why)),
            None => Ok(Write::ConfigMap { current: config_map.clone().into(), next: next.into() }),
        }
    }
}
