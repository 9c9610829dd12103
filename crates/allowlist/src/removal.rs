//! Takes away the entries that an allowlist made, on every port of its target.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kreach_net::Failure;
use serde::Serialize;

use super::claim::Claim;
use super::goal::Goal;
use super::guards;
use super::observed::Observed;
use super::plan::Plan;
use super::run::{Consent, Run};
use super::sources::{self, DiscoveredRanges};

pub struct Removal<'a> {
    /// The allowlist whose entries go.
    name: String,
    /// The port that the allowlist has now.
    api_port: u16,
    found: DiscoveredRanges,
    /// One for each port.
    runs: Vec<Run<'a>>,
    leftovers: Vec<LeftoverEntries>,
}

/// The entries that some other name made on one port. kreach cannot tell a renamed allowlist from one in another file.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LeftoverEntries {
    pub made_by: String,
    pub port: u16,
    pub ranges: Vec<String>,
}

impl<'a> Run<'a> {
    /// The removal of what this allowlist made, or else the one called `made_by`, on `port` or else on every port.
    pub async fn removal(self, made_by: Option<&str>, port: Option<u16>) -> Result<Removal<'a>, Failure> {
        let name = made_by.unwrap_or(&self.list.name).to_owned();
        let observed = self.observe_made().await?;
        let api_port = observed.port;
        let is_ours = |claim: &Claim| claim.list_name() == Some(&name);
        let goes = |claim: &Claim| is_ours(claim) || claim.has_expired(Timestamp::now());
        let others = observed.on_other_ports.iter().filter(|made| goes(&made.claim)).map(|made| made.port);
        let ports: BTreeSet<_> = port.map_or_else(|| others.chain([api_port]).collect(), |port| [port].into());

        // The entries carry their own marks too, so a source that cannot be read need not stop a removal.
        let marked = self.list.sources.iter().filter(|source| source.nodes);
        let (found, _) = sources::discover_some(marked, &*self.target, self.clouds).await;
        let leftovers = leftovers(&observed, [&name, &self.list.name]);

        let mut runs = Vec::new();
        for port in ports.iter().filter(|port| **port != api_port) {
            let only_one = || Failure::invalid(format!("this target has no port but {api_port}"));
            runs.push(self.on_port(*port).ok_or_else(|| only_one().with_hint("leave --port out"))?);
        }
        runs.extend(ports.contains(&api_port).then_some(self));
        // A removal drops every source, so the guards must treat each `nodes: true` mark as belonging to a deleted
        // source.
        let found = DiscoveredRanges { sources: Vec::new(), ..found };
        Ok(Removal { name, api_port, found, runs, leftovers })
    }

    /// Observes the target, without claims on the entries that stand for an empty list's default. No allowlist made
    /// those.
    async fn observe_made(&self) -> Result<Observed, Failure> {
        let mut observed = self.target.observe().await?;
        if observed.is_defaulted {
            observed.entries.iter_mut().for_each(|entry| entry.claims.clear());
        }
        Ok(observed)
    }
}

impl Removal<'_> {
    pub fn leftovers(&self) -> &[LeftoverEntries] {
        &self.leftovers
    }

    /// Whether one of its ports admits everyone now.
    pub async fn admits_everyone(&self) -> Result<bool, Failure> {
        for run in &self.runs {
            if run.admits_everyone().await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// One plan for each port, the API's last.
    pub async fn plans(&self) -> Result<Vec<Plan>, Failure> {
        let mut plans = Vec::new();
        for run in &self.runs {
            plans.push(self.plan(run).await?);
        }
        Ok(plans)
    }

    /// Carries out what [`Removal::plans`] gave, and returns the plans that are left.
    pub async fn apply(&self, plans: Vec<Plan>, consent: Consent) -> Result<Vec<Plan>, Failure> {
        let mut left = Vec::new();
        for (run, plan) in self.runs.iter().zip(plans) {
            left.push(run.carry_out(plan, consent, async || self.plan(run).await).await?);
        }
        Ok(left)
    }

    async fn plan(&self, run: &Run<'_>) -> Result<Plan, Failure> {
        let goal = Goal::own_entries_only(Claim::list(&self.name), BTreeMap::new());
        let mut plan = Plan::new(run.observe_made().await?, &goal, Timestamp::now());
        if self.has_the_api_left(&plan) {
            plan.refusals = guards::limits(&plan);
            return Ok(plan);
        }
        let mut plan = run.guarded(plan, &self.found, &self.name).await?;
        let hint = if plan.port == self.api_port {
            "have another allowlist admit that first".to_owned()
        } else {
            format!("if the API is still on port {}, correct `port` in the allowlist", plan.port)
        };
        for refusal in plan.refusals.iter_mut().filter(|refusal| refusal.forcible && !refusal.is_doubt) {
            refusal.hint.clone_from(&hint);
        }
        Ok(plan)
    }

    /// Whether the API no longer listens on this port. Only the load balancer's listeners show that: the allowlist's
    /// `port` may be a typo.
    fn has_the_api_left(&self, plan: &Plan) -> bool {
        let listeners = &plan.observed.balancers.ports;
        plan.port != self.api_port && !listeners.is_empty() && !listeners.contains(&plan.port)
    }
}

fn leftovers(observed: &Observed, known: [&str; 2]) -> Vec<LeftoverEntries> {
    let mut ranges = BTreeMap::<_, Vec<_>>::new();
    for made in observed.claims() {
        if let Some(name) = made.claim.list_name().filter(|name| !known.contains(name)) {
            ranges.entry((name.to_owned(), made.port)).or_default().push(made.range.to_string());
        }
    }
    ranges.into_iter().map(|((made_by, port), ranges)| LeftoverEntries { made_by, port, ranges }).collect()
}
