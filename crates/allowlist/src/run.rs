//! One run against one target: observe, plan, and write until the plan is empty.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;
use jiff::Timestamp;
use kreach_net::{Failure, FailureKind};
use tokio::sync::OnceCell;

use super::audit::Audit;
use super::check::{CheckedAllowlist, check, check_all_but_sources};
use super::claim::Claim;
use super::clouds::{Clouds, Selector};
use super::goal::{Goal, WantedRange};
use super::guards::{self, LostAccess, Nodes, Waiver};
use super::line::{Action, Kind, Line};
use super::observed::{NodePath, Observed};
use super::options::{Options, Progress};
use super::plan::{Plan, Refusal};
use super::poll::{PollError, Poller, once_known};
use super::sources::{self, DiscoveredRanges};
use super::spec::Allowlist;
use super::step::{self, Step, WrittenChanges};
use super::targets::{self, Outcome, Target};

/// How far [`Run::apply`] may go when the plan changes under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    /// Someone agreed to this plan and no other.
    AsShown,
    AnyPlan,
    /// Nobody is there to ask, so when a guard objects, make the additions and hold the removals.
    Unattended,
}

pub struct Run<'a> {
    pub(super) list: CheckedAllowlist,
    pub(super) target: Box<dyn Target>,
    pub(super) clouds: &'a Clouds,
    pub(super) options: Options<'a>,
    pub(super) waiver: Waiver,
    caller: Rc<OnceCell<Result<IpAddr, Failure>>>,
    /// Nobody sees the plan before it is applied, so more removals are held.
    pub(super) is_unattended: bool,
    /// For a run that may write unasked: leases then end on time even while a plan waits for a gateway.
    pub(super) sweeps_while_waiting: bool,
    /// What companions list for this target. They may have yet to mark it, as when objects are created together.
    pub(super) borrowed_by_companions: Vec<(IpNet, Claim)>,
}

impl<'a> Run<'a> {
    /// Checks the allowlist and finds its target.
    pub async fn open(list: &Allowlist, clouds: &'a Clouds, options: Options<'a>) -> Result<Self, Failure> {
        Self::open_checked(check(list)?, clouds, options).await
    }

    /// Like [`Run::open`], but a mistake in the sources fails only [`Run::plan`]. It must not hide an open port, or keep
    /// a lease from ending.
    pub async fn open_target(list: &Allowlist, clouds: &'a Clouds, options: Options<'a>) -> Result<Self, Failure> {
        let list = check_all_but_sources(list)?;
        let source_fault = list.source_fault.clone();
        Self::open_checked(list, clouds, options).await.map_err(|failure| source_fault.unwrap_or(failure))
    }

    async fn open_checked(list: CheckedAllowlist, clouds: &'a Clouds, options: Options<'a>) -> Result<Self, Failure> {
        let target = once_known(&options, async || targets::open(&list, clouds).await).await?;
        Ok(Self {
            list,
            target,
            clouds,
            waiver: Waiver::new(options.force),
            options,
            caller: Rc::default(),
            is_unattended: false,
            sweeps_while_waiting: false,
            borrowed_by_companions: Vec::new(),
        })
    }

    /// Lets the changes that have these [digests](Plan::digest) past the guards.
    #[must_use]
    pub fn confirming(mut self, digests: Vec<String>) -> Self {
        self.waiver.confirmed = digests;
        self
    }

    /// The same run on another port of its group.
    pub(super) fn on_port(&self, port: u16) -> Option<Self> {
        let Options { caller, companions, .. } = &self.options;
        Some(Self {
            list: self.list.clone(),
            target: self.target.on_port(port)?,
            options: Options { caller: caller.clone(), companions: companions.clone(), ..self.options },
            waiver: self.waiver.clone(),
            caller: self.caller.clone(),
            borrowed_by_companions: Vec::new(),
            ..*self
        })
    }

    /// Asked for at most once, and only by what needs it.
    pub(super) async fn caller(&self) -> Result<IpAddr, Failure> {
        self.caller.get_or_init(|| self.options.caller.address(self.clouds.dial())).await.clone()
    }

    pub async fn plan(&self) -> Result<Plan, Failure> {
        if let Some(fault) = &self.list.source_fault {
            return Err(fault.clone());
        }
        let found = self.once_known(async || self.discover().await).await?;
        let observed = self.target.observe().await?;
        if let Some(doubt) = observed.unclear_port {
            return Err(doubt);
        }
        let mut plan = self.unguarded_plan(observed, &found);
        plan.warnings.extend(plan.observed.open_elsewhere());
        plan.warnings.extend(plan.observed.stranded(&self.list.name));
        self.guarded(plan, &found, &self.list.name).await
    }

    /// Explains what admits the port. A source that cannot be read is a finding, and hides no entry.
    pub async fn audit(&self) -> Result<Audit, Failure> {
        let (plan, gaps) = match self.once_known(async || self.discover().await).await {
            Ok(found) => (self.unguarded_plan(self.target.observe().await?, &found), Vec::new()),
            Err(_) => {
                let (found, gaps) = sources::discover_some(&self.list.sources, &*self.target, self.clouds).await;
                (self.survey_with(found).await?, gaps)
            }
        };
        Ok(Audit::of(plan, &self.list.name, &gaps))
    }

    /// Whether the port admits everyone now. It needs no discovery, so it can follow a plan that failed.
    pub async fn admits_everyone(&self) -> Result<bool, Failure> {
        Ok(self.survey().await?.admits_everyone_now())
    }

    /// What is there, as a plan that is not for applying.
    pub(super) async fn survey(&self) -> Result<Plan, Failure> {
        self.survey_with(DiscoveredRanges::default()).await
    }

    /// With only some sources `found`, nobody can say that an entry of this allowlist is stale.
    async fn survey_with(&self, mut found: DiscoveredRanges) -> Result<Plan, Failure> {
        let observed = self.target.observe().await?;
        let here = observed.claims().filter(|made| made.port == observed.port && !observed.is_defaulted);
        for made in here.filter(|made| made.claim.list_name() == Some(&self.list.name)) {
            found
                .wanted
                .entry(made.range)
                .or_insert_with(|| WantedRange::new(Kind::Declared, "made by this allowlist"));
        }
        Ok(self.unguarded_plan(observed, &found))
    }

    /// Carries out `plan`, and returns the plan that is left: one with no changes, unless removals were held.
    pub async fn apply(&self, plan: Plan, consent: Consent) -> Result<Plan, Failure> {
        self.carry_out(plan, consent, async || self.plan().await).await
    }

    pub(super) async fn carry_out(
        &self,
        plan: Plan,
        consent: Consent,
        fresh_plan: impl AsyncFn() -> Result<Plan, Failure>,
    ) -> Result<Plan, Failure> {
        if consent != Consent::AsShown {
            return self.converge(plan, consent, fresh_plan).await;
        }
        let alters_access = |line: &&Line| matches!(line.action, Action::Add | Action::Remove) && !line.sweep;
        let shown = |line: &Line| plan.changes().any(|old| (old.action, &old.source) == (line.action, &line.source));
        let replan = async || {
            let fresh = fresh_plan().await?;
            if let Some(line) = fresh.changes().filter(alters_access).find(|line| !shown(line)) {
                return Err(Failure::rejected(format!("the plan for {} changed after it was shown", line.source))
                    .with_hint("run this again to see the new plan"));
            }
            Ok(fresh)
        };
        // Plan again, because the user may have taken a long time to confirm.
        self.converge(replan().await?, consent, replan).await
    }

    pub(super) async fn converge(
        &self,
        mut plan: Plan,
        consent: Consent,
        replan: impl AsyncFn() -> Result<Plan, Failure>,
    ) -> Result<Plan, Failure> {
        let mut written = WrittenChanges::default();
        let mut poller = Poller::new(&self.options);
        loop {
            let can_hold = consent == Consent::Unattended && plan.refusals.iter().all(|refusal| refusal.forcible);
            if let Some(refusal) = plan.refusals.first().filter(|_| !can_hold) {
                return Err(Failure::rejected(&refusal.message).with_hint(&refusal.hint));
            }
            match step::next(&plan, &written) {
                Step::Done => return Ok(plan),
                Step::Wait(what) => poller.pause(&what).await?,
                Step::Write(lines) => match self.target.write(&lines, &self.options).await.map_err(not_usage)? {
                    Outcome::Busy => poller.pause(&format!("another change to {} to end", plan.target)).await?,
                    Outcome::Written => {
                        for line in lines {
                            written.note(line);
                            (self.options.progress)(Progress::Wrote(line));
                        }
                        poller = Poller::new(&self.options);
                    }
                },
            }
            plan = replan().await?;
        }
    }

    async fn discover(&self) -> Result<DiscoveredRanges, PollError> {
        sources::discover(&self.list.sources, &*self.target, self.clouds).await
    }

    fn unguarded_plan(&self, mut observed: Observed, found: &DiscoveredRanges) -> Plan {
        for entry in observed.entries.iter_mut().filter(|entry| entry.claims.is_empty()) {
            let borrowers = self.borrowed_by_companions.iter().filter(|(range, _)| entry.peer.range() == Some(*range));
            entry.claims.extend(borrowers.map(|(_, claim)| claim.clone()));
        }
        let goal = Goal {
            claim: Claim::list(&self.list.name),
            wanted: found.wanted.clone(),
            exclusive: self.list.exclusive,
            companions: self.options.companions.clone(),
            marks_all_it_borrows: self.is_unattended,
        };
        let mut plan = Plan::new(observed, &goal, Timestamp::now());
        plan.warnings.extend(self.list.warnings.iter().chain(&found.warnings).cloned());
        plan
    }

    /// Checks a plan for the allowlist `list` against every guard.
    pub(super) async fn guarded(&self, mut plan: Plan, found: &DiscoveredRanges, list: &str) -> Result<Plan, Failure> {
        let withdrawn = self.waiver.unwaived(&mut plan);
        plan.refusals = guards::limits(&plan);
        if !plan.refusals.is_empty() {
            return Ok(plan);
        }
        let mut warnings = Vec::from_iter(plan.shared_group_warning());
        let refusals = self.objections(&plan, &withdrawn, found, list, &mut warnings).await?;
        plan.warnings.extend(warnings);
        self.waiver.settle(&mut plan, refusals);
        Ok(plan)
    }

    /// The guards' refusals to remove `withdrawn`.
    async fn objections(
        &self,
        plan: &Plan,
        withdrawn: &BTreeSet<IpNet>,
        found: &DiscoveredRanges,
        list: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Refusal>, Failure> {
        let mut nodes = Nodes { declared: found.nodes.clone(), sources: found.sources.clone(), ..Nodes::default() };
        nodes.add_marked_by_others(plan, list);
        let has_nodes = Nodes::come_to(&plan.observed);
        let mut refusals = if has_nodes { nodes.marked(plan, withdrawn) } else { Vec::new() };
        if let Some(loss) = LostAccess::of(plan, withdrawn) {
            if has_nodes {
                let nodes = self.once_known(async || self.with_network(nodes.clone(), &plan.observed).await).await?;
                refusals.extend(loss.nodes(&nodes));
                warnings.push(loss.assumption(&nodes));
            }
            let caller = self.caller().await.map_err(|failure| failure.to_string());
            warnings.extend(caller.as_ref().ok().and_then(|address| loss.caller_on_lease(*address)));
            refusals.extend(loss.caller(caller));
            refusals.extend(loss.other_balancers());
        }
        if self.is_unattended {
            refusals.extend(guards::unattended(plan, withdrawn, list));
        }
        Ok(refusals)
    }

    /// Adds what the cloud knows of where the nodes are.
    pub(super) async fn with_network(&self, mut nodes: Nodes, observed: &Observed) -> Result<Nodes, PollError> {
        let Some(network) = self.target.network().filter(|_| observed.node_path != NodePath::Elsewhere) else {
            return Ok(nodes);
        };
        for gateway in sources::settled_gateways(&*network.cloud, Some(&network.id), &Selector::default()).await? {
            nodes.gateways.extend(gateway.addresses.iter().map(|address| ((*address).into(), gateway.id.clone())));
        }
        let own = network.cloud.networks(&Selector::ids([&network.id])).await?;
        nodes.inside = own.into_iter().flat_map(|(_, ranges)| ranges).collect();
        Ok(nodes)
    }

    async fn once_known<T>(&self, look: impl AsyncFn() -> Result<T, PollError>) -> Result<T, Failure> {
        let look_and_sweep = async || {
            let answer = look().await;
            if self.sweeps_while_waiting && matches!(answer, Err(PollError::NotYet(_))) {
                self.sweep().await;
            }
            answer
        };
        once_known(&self.options, look_and_sweep).await
    }
}

/// Keeps a failed write from being reported as a usage error. That would imply nothing was changed, but earlier writes
/// may have succeeded.
fn not_usage(failure: Failure) -> Failure {
    let kind = if failure.kind == FailureKind::Invalid { FailureKind::Rejected } else { failure.kind };
    Failure { kind, ..failure }
}
