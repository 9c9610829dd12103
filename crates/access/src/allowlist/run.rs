//! One run against one target: observe, plan, and write until the plan is empty.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use kreach_net::{Backoff, Failure, FailureKind};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::audit::Audit;
use super::check::{Checked, check};
use super::claim::Claim;
use super::clouds::{Clouds, Selector};
use super::guards::{self, Loss, Nodes};
use super::observed::NodePath;
use super::options::{Options, Progress};
use super::plan::{Action, Goal, Line, Plan};
use super::sources::{self, Found, Unknown};
use super::spec::Allowlist;
use super::step::{self, Step, Written};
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
    list: Checked,
    pub(super) target: Box<dyn Target>,
    clouds: &'a Clouds,
    pub(super) options: Options<'a>,
    caller: OnceCell<Result<IpAddr, Failure>>,
    sweeps_while_waiting: bool,
}

impl<'a> Run<'a> {
    /// Checks the allowlist and finds its target.
    pub async fn open(list: &Allowlist, clouds: &'a Clouds, options: Options<'a>) -> Result<Self, Failure> {
        let list = check(list)?;
        let target = targets::open(&list, clouds).await?;
        Ok(Self { list, target, clouds, options, caller: OnceCell::new(), sweeps_while_waiting: false })
    }

    /// For a run that may write unasked: leases then end on time even while a plan waits for a gateway.
    pub(super) fn sweeping(self) -> Self {
        Self { sweeps_while_waiting: true, ..self }
    }

    /// Asked for at most once, and only by what needs it.
    pub(super) async fn caller(&self) -> Result<IpAddr, Failure> {
        self.caller.get_or_init(|| self.options.caller.address(self.clouds.dial())).await.clone()
    }

    pub async fn plan(&self) -> Result<Plan, Failure> {
        let (mut plan, found) = self.unguarded_plan().await?;
        plan.refusals = guards::limits(&plan);
        if let Some(loss) = Loss::of(&plan).filter(|_| !self.options.force && plan.refusals.is_empty()) {
            if plan.observed.node_path != NodePath::Elsewhere {
                let nodes = self.once_known(async || self.nodes(&found).await).await?;
                plan.refusals.extend(loss.nodes(&nodes));
                plan.warnings.push(loss.assumption(&nodes));
            }
            plan.refusals.extend(loss.caller(self.caller().await.map_err(|failure| failure.to_string())));
        }
        Ok(plan)
    }

    pub async fn audit(&self) -> Result<Audit, Failure> {
        Ok(Audit::of(self.unguarded_plan().await?.0))
    }

    /// Carries out `plan`, and returns the plan that is left: one with no changes, unless removals were held.
    pub async fn apply(&self, plan: Plan, consent: Consent) -> Result<Plan, Failure> {
        if consent != Consent::AsShown {
            return self.converge(plan, consent, async || self.plan().await).await;
        }
        let alters_access = |line: &&Line| matches!(line.action, Action::Add | Action::Remove) && !line.sweep;
        let shown = |line: &Line| plan.changes().any(|old| (old.action, &old.source) == (line.action, &line.source));
        let replan = async || {
            let fresh = self.plan().await?;
            if let Some(line) = fresh.changes().filter(alters_access).find(|line| !shown(line)) {
                return Err(Failure::rejected(format!("the plan for {} changed after it was shown", line.source))
                    .with_hint("run this again to see the new plan"));
            }
            Ok(fresh)
        };
        // The question may have stood for a long time.
        self.converge(replan().await?, consent, replan).await
    }

    pub(super) async fn converge(
        &self,
        mut plan: Plan,
        consent: Consent,
        replan: impl AsyncFn() -> Result<Plan, Failure>,
    ) -> Result<Plan, Failure> {
        let (mut written, mut waiting) = (Written::default(), Waiting::new(&self.options));
        loop {
            let can_hold = consent == Consent::Unattended && plan.refusals.iter().all(|refusal| refusal.forcible);
            if let Some(refusal) = plan.refusals.first().filter(|_| !can_hold) {
                return Err(Failure::rejected(&refusal.message).with_hint(&refusal.hint));
            }
            match step::next(&plan, &written, !plan.refusals.is_empty()) {
                Step::Done => return Ok(plan),
                Step::Wait(what) => waiting.pause(&what).await?,
                Step::Write(lines) => match self.target.write(&lines, &self.options).await.map_err(not_usage)? {
                    Outcome::Busy => waiting.pause(&format!("another change to {} to end", plan.target)).await?,
                    Outcome::Written => {
                        for line in lines {
                            written.note(line);
                            (self.options.progress)(Progress::Wrote(line));
                        }
                        waiting = Waiting::new(&self.options);
                    }
                },
            }
            plan = replan().await?;
        }
    }

    async fn unguarded_plan(&self) -> Result<(Plan, Found), Failure> {
        let discover = async || sources::discover(&self.list.sources, self.target.network(), self.clouds).await;
        let found = self.once_known(discover).await?;
        let claim = Claim::List(self.list.name.clone());
        let (exclusive, companions) = (self.list.exclusive, self.options.companions.clone());
        let goal = Goal { claim, wanted: found.wanted.clone(), exclusive, companions };
        let mut plan = Plan::new(self.target.observe().await?, &goal, Timestamp::now());
        plan.warnings.extend_from_slice(&self.list.warnings);
        Ok((plan, found))
    }

    async fn nodes(&self, found: &Found) -> Result<Nodes, Unknown> {
        let mut nodes = Nodes { declared: found.nodes.clone(), ..Nodes::default() };
        if let Some(network) = self.target.network() {
            nodes.gateways = sources::nat_addresses(&*network.cloud, Some(&network.id), &Selector::default()).await?;
            let own = network.cloud.networks(&Selector::ids([&network.id])).await?;
            nodes.inside = own.into_iter().flat_map(|(_, ranges)| ranges).collect();
        }
        Ok(nodes)
    }

    async fn once_known<T>(&self, look: impl AsyncFn() -> Result<T, Unknown>) -> Result<T, Failure> {
        let mut waiting = Waiting::new(&self.options);
        loop {
            match look().await {
                Ok(known) => return Ok(known),
                Err(Unknown::Failed(failure)) => return Err(failure),
                Err(Unknown::NotYet(what)) => {
                    if self.sweeps_while_waiting {
                        self.sweep().await;
                    }
                    waiting.pause(&what).await?;
                }
            }
        }
    }
}

/// A write that fails may follow others that did not, so it must not pass for a mistake that was caught beforehand.
fn not_usage(failure: Failure) -> Failure {
    let kind = if failure.kind == FailureKind::Invalid { FailureKind::Rejected } else { failure.kind };
    Failure { kind, ..failure }
}

struct Waiting<'a> {
    options: &'a Options<'a>,
    since: Instant,
    backoff: Backoff,
    announced: String,
}

impl<'a> Waiting<'a> {
    fn new(options: &'a Options<'a>) -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        Self { options, since: Instant::now(), backoff, announced: String::new() }
    }

    async fn pause(&mut self, what: &str) -> Result<(), Failure> {
        let Some(left) = self.options.patience.checked_sub(self.since.elapsed()) else {
            return Err(Failure::unreachable(format!("gave up waiting for {what}"))
                .with_hint("run this again to carry on from here, with a longer --wait if need be"));
        };
        if self.announced != what {
            what.clone_into(&mut self.announced);
            (self.options.progress)(Progress::Waiting(what));
        }
        tokio::time::sleep(self.backoff.next_delay().min(left)).await;
        Ok(())
    }
}
