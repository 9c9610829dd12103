//! Plans the return to a saved version of aws-auth. It is the one write that may replace text that does not parse.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_aws_auth::{Ledger, history, store};
use kreach_k8s::is_paused;
use kreach_net::Failure;

use super::evidence::Evidence;
use super::grants::Grants;
use super::guards::Guards;
use super::overrides::Overrides;
use super::planner::Write;
use super::{
    AwsAuth, Backend, Change, ClusterHandle, Finding, Observed, Plan, Principal, Reason, Refusal, Severity, Version,
};

/// The operator's default owner.
const OPERATOR: &str = "operator";

/// A saved version, with who made it and what it changed.
#[derive(Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Revision {
    #[serde(flatten)]
    pub version: Version,
    /// The caller if kreach wrote it, and otherwise the program that did. `None` if that is not known.
    pub author: Option<String>,
    /// Against the version before it. `None` for the oldest, and beside a damaged copy.
    pub changes: Option<Vec<Change>>,
    /// Whether mapRoles and mapUsers parse.
    pub parses: bool,
    /// aws-auth was deleted after the version before it, so `changes` are against nothing.
    #[serde(rename = "followsDeletion")]
    pub follows_deletion: bool,
}

impl ClusterHandle {
    /// The saved versions, newest first.
    pub async fn versions(&self) -> Result<Vec<Version>, Failure> {
        history::list(&self.client).await
    }

    /// Like [`ClusterHandle::versions`], but reads each one.
    pub async fn revisions(&self) -> Result<Vec<Revision>, Failure> {
        let mut revisions = Vec::new();
        let mut previous: Option<AwsAuth> = None;
        let mut previous_uid = None;
        for version in self.versions().await?.into_iter().rev() {
            let saved = history::find(&self.client, version.version).await?.unwrap_or_default();
            let aws_auth = saved.content.as_ref().map(AwsAuth::of);
            let follows_deletion = previous_uid.is_some() && saved.uid.is_some() && previous_uid != saved.uid;
            if follows_deletion {
                previous = Some(AwsAuth::default());
            }
            let changes = previous.as_ref().zip(aws_auth.as_ref()).map(|(before, after)| difference(before, after));
            let parses = aws_auth.as_ref().is_some_and(|aws_auth| aws_auth.unreadable().is_none());
            revisions.push(Revision { version, author: saved.author, changes, parses, follows_deletion });
            previous_uid = saved.uid;
            previous = aws_auth;
        }
        revisions.reverse();
        Ok(revisions)
    }

    /// The newest saved version that parses and differs from what is there now.
    pub async fn previous_version(&self) -> Result<u64, Failure> {
        let current = store::read(&self.client).await?;
        for Version { version, .. } in self.versions().await? {
            let saved = history::load(&self.client, version).await?;
            if differs(&saved, &current) && restorable(&saved).is_ok() {
                return Ok(version);
            }
        }
        Err(Failure::missing("no earlier version of aws-auth is saved")
            .with_hint("kreach saves one whenever it writes"))
    }

    pub async fn plan_rollback(&self, version: u64, caller: Option<&Principal>, force: bool) -> Result<Plan, Failure> {
        self.plan_confirmed_rollback(version, caller, force, &[]).await
    }

    /// `confirmed` are the digests of refusals to let through.
    pub async fn plan_confirmed_rollback(
        &self,
        version: u64,
        caller: Option<&Principal>,
        force: bool,
        confirmed: &[String],
    ) -> Result<Plan, Failure> {
        let observed = self.observe(Some(Backend::AwsAuth)).await?;
        observed.backend(Some(Backend::AwsAuth))?;
        let saved = history::load(&self.client, version).await?;
        let mut ledger = Ledger::read(&observed.config_map).unwrap_or_default();
        ledger.spend(history::forgotten_digests(&self.client, &observed.config_map).await.into_iter());
        let overrides = Overrides { force, confirmed, spent: &ledger.spent };
        let mut evidence = Evidence::default();
        self.read_bindings(&mut evidence).await;
        let at_stake = plan(&observed, &evidence, &saved, caller, &overrides)?.admins_at_stake;
        self.look_up_admins(&observed, at_stake, &mut evidence).await;
        plan(&observed, &evidence, &saved, caller, &overrides)
    }
}

fn restorable(saved: &ConfigMap) -> Result<(AwsAuth, Ledger), Failure> {
    let aws_auth = AwsAuth::of(saved);
    match aws_auth.unreadable() {
        Some(finding) => Err(Failure::rejected(format!("that version does not parse at {}", finding.place))),
        None => Ok((aws_auth, Ledger::read(saved)?)),
    }
}

/// In text or in ownership.
fn differs(one: &ConfigMap, other: &ConfigMap) -> bool {
    let owners = |config_map| Ledger::read(config_map).ok().map(|ledger| ledger.owners);
    history::content(one).data != history::content(other).data || owners(one) != owners(other)
}

fn difference(from: &AwsAuth, to: &AwsAuth) -> Vec<Change> {
    let mut before = from.logins();
    let mut after = to.logins();
    let live = from.live().into_iter().chain(to.live());
    let principals: BTreeMap<_, _> = live.map(|(principal, _)| (principal.key(), principal)).collect();
    let change = |(key, principal)| Change::new(principal, before.remove(&key), after.remove(&key));
    principals.into_iter().map(change).filter(|change| change.before != change.after).collect()
}

pub(super) fn plan(
    observed: &Observed,
    evidence: &Evidence,
    saved: &ConfigMap,
    caller: Option<&Principal>,
    overrides: &Overrides<'_>,
) -> Result<Plan, Failure> {
    let (restored, mut ledger) = restorable(saved)?;
    let current = &observed.config_map;
    let current_ledger = Ledger::read(current).unwrap_or_default();
    let mut plan = Plan::empty(Backend::AwsAuth, observed, evidence);
    plan.changes = difference(&observed.aws_auth, &restored);

    let ids = |aws_auth: &AwsAuth| aws_auth.accounts().iter().map(|(id, _)| id.clone()).collect::<Vec<_>>();
    if ids(&restored) != ids(&observed.aws_auth) {
        plan.warnings.push(format!("mapAccounts goes from {:?} to {:?}", ids(&observed.aws_auth), ids(&restored)));
    }
    let is_operators = |change: &Change| {
        [&ledger, &current_ledger]
            .iter()
            .any(|ledger| ledger.owners.get(&change.key()).is_some_and(|it| it == OPERATOR))
    };
    if plan.changes.iter().any(is_operators) {
        let warning = if is_paused(&current.metadata) {
            "the operator undoes this for its own entries when the pause ends; correct its mappings before that"
        } else {
            "a running operator undoes this for its own entries; first correct its mappings, or annotate aws-auth \
             with kreach.dev/paused=true"
        };
        plan.warnings.push(warning.to_owned());
    }

    let mut guards = Guards::new(observed, evidence, caller);
    guards.unproven = current_ledger.unproven.union(&ledger.unproven).cloned().collect();
    let before = guards.before();
    let after = Grants::with_aws_auth(observed, &restored);
    plan.admins_at_stake = guards.admins_at_stake(&after);
    let objections = guards.objections(&after);
    let lockouts = objections.iter().map(|objection| overrides.refusal(objection, &before, &after, ""));
    let errors = added_errors(&observed.aws_auth, &restored).into_iter().map(|Finding { place, message, .. }| {
        let refusal = Refusal::unplaced(format!("that version has an error at {place}: {message}"));
        let digest = overrides.digest(&refusal.message);
        Refusal { reason: Reason::Guarded, ..refusal }.with_digest(digest)
    });
    (plan.overridden, plan.refusals) = lockouts.chain(errors).partition(|refusal| overrides.lets_through(refusal));

    ledger.unproven = guards.unproven;
    ledger.spent = overrides.spent.to_vec();
    ledger.keep_used_overrides(&current_ledger);
    let confirmed = plan.overridden.iter().filter(|passed| overrides.is_confirmed(passed));
    ledger.spend(confirmed.filter_map(|passed| passed.digest.clone()));
    let next = store::successor(current, &restored, &ledger);
    // A version is restored whole or not at all.
    plan.write = (plan.refusals.is_empty() && differs(current, &next))
        .then(|| Write::ConfigMap { current: current.clone().into(), next: next.into() });
    Ok(plan)
}

/// The errors that `restored` has and `current` does not. None count if `current` is empty or does not parse, because
/// any version is then an improvement.
fn added_errors(current: &AwsAuth, restored: &AwsAuth) -> Vec<Finding> {
    if current.unreadable().is_some() || current.entries().next().is_none() {
        return Vec::new();
    }
    let errors = |aws_auth: &AwsAuth| aws_auth.lint().into_iter().filter(|it| it.severity == Severity::Error);
    // A message may name a line, which moves.
    let gist = |finding: &Finding| (finding.code, finding.message.replace(|c: char| c.is_ascii_digit(), ""));
    let mut standing: Vec<_> = errors(current).map(|finding| gist(&finding)).collect();
    let is_added = |finding: &Finding| {
        let position = standing.iter().position(|known| *known == gist(finding));
        position.map(|position| standing.swap_remove(position)).is_none()
    };
    errors(restored).filter(is_added).collect()
}
