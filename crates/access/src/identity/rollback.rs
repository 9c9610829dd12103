//! Plans the return to a saved version of aws-auth. It is the one write that may replace text that does not parse.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kreach_net::Failure;

use super::aws_auth::{Ledger, history, store};
use super::guards::Guards;
use super::planner::Write;
use super::{AwsAuth, Backend, Change, Observed, Plan, Principal, Site, Version};

impl Site {
    /// The saved versions, newest first.
    pub async fn versions(&self) -> Result<Vec<Version>, Failure> {
        history::list(&self.client).await
    }

    /// The newest saved version that parses and differs from what is there now.
    pub async fn previous_version(&self) -> Result<u64, Failure> {
        let current = history::content(&store::read(&self.client).await?);
        for Version { version, .. } in self.versions().await? {
            let saved = history::load(&self.client, version).await?;
            if saved != current && restorable(&saved).is_ok() {
                return Ok(version);
            }
        }
        Err(Failure::missing("no earlier version of aws-auth is saved")
            .with_hint("kreach saves one whenever it writes"))
    }

    pub async fn plan_rollback(&self, version: u64, caller: Option<&Principal>, force: bool) -> Result<Plan, Failure> {
        let observed = self.observe(Some(Backend::AwsAuth)).await?;
        observed.backend(Some(Backend::AwsAuth))?;
        plan(&observed, &history::load(&self.client, version).await?, caller, force)
    }
}

fn restorable(saved: &ConfigMap) -> Result<(AwsAuth, Ledger), Failure> {
    let aws_auth = AwsAuth::read(saved.data.clone().unwrap_or_default());
    match aws_auth.unreadable() {
        Some(finding) => Err(Failure::rejected(format!("that version does not parse at {}", finding.place))),
        None => Ok((aws_auth, Ledger::read(saved)?)),
    }
}

fn plan(observed: &Observed, saved: &ConfigMap, caller: Option<&Principal>, force: bool) -> Result<Plan, Failure> {
    let (restored, ledger) = restorable(saved)?;
    let (mut before, mut after) = (observed.aws_auth.logins(), restored.logins());
    let live = observed.aws_auth.live().into_iter().chain(restored.live());
    let principals: BTreeMap<_, _> = live.map(|(principal, _)| (principal.key(), principal)).collect();
    let change = |(key, principal)| Change::new(principal, before.remove(&key), after.remove(&key), force);
    let changes: Vec<_> = principals.into_iter().map(change).filter(|change| change.before != change.after).collect();

    let mut warnings = observed.warnings.clone();
    let ids = |aws_auth: &AwsAuth| aws_auth.accounts().iter().map(|(id, _)| id.clone()).collect::<Vec<_>>();
    if ids(&restored) != ids(&observed.aws_auth) {
        warnings.push(format!("mapAccounts goes from {:?} to {:?}", ids(&observed.aws_auth), ids(&restored)));
    }
    let refusals = Guards { observed, backend: Backend::AwsAuth, caller }.refusals(&changes);
    let (current, next) = (&observed.config_map, store::successor(&observed.config_map, &restored, &ledger));
    // A version is restored whole or not at all.
    let write = (refusals.is_empty() && history::content(current) != history::content(&next))
        .then(|| Write::ConfigMap { current: current.clone().into(), next: next.into() });
    Ok(Plan { backend: Backend::AwsAuth, changes, refusals, warnings, write })
}
