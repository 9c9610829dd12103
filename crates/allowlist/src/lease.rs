//! Admits one address for a while. The expiry is a claim on the rule, so whoever comes next can sweep it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use kreach_net::{Failure, FailureKind};
use serde::Serialize;

use super::claim::{Claim, taker_for_tag};
use super::goal::{Goal, WantedRange};
use super::guards::{self, Nodes};
use super::line::{Action, Kind, Line};
use super::observed::{NodePath, Observed, PortClaim};
use super::plan::{Plan, Refusal};
use super::poll::PollError;
use super::ranges::Coverage;
use super::run::{Consent, Run};
use super::sources;

pub struct Lease<'a> {
    run: &'a Run<'a>,
    id: String,
    by: Option<String>,
    address: IpAddr,
}

/// How long an address is really admitted, which may be longer than one lease says.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Admission {
    /// When this lease ends. `None` if it is over, or someone else's rule for this very address left nothing to lease.
    pub own_end: Option<Timestamp>,
    /// The lease on the address that ends last.
    pub longest: Option<LeaseRecord>,
    /// An entry or a side door that admits the address with no end, and what that is.
    pub lasting: Option<String>,
    pub admits_everyone: bool,
}

/// A lease as the cloud has it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct LeaseRecord {
    pub id: String,
    pub address: IpAddr,
    pub port: u16,
    pub until: Timestamp,
    /// It has run out, but its rule admits the address until something sweeps it.
    pub expired: bool,
    /// `None` for a lease that an earlier kreach took.
    pub by: Option<String>,
}

/// Every lease on one address, about to be ended.
pub struct LeaseEnding<'a> {
    run: &'a Run<'a>,
    pub address: IpAddr,
    pub leases: Vec<LeaseRecord>,
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
}

impl<'a> Run<'a> {
    /// A lease, not yet taken, for `address` or else for the caller.
    pub async fn lease(&'a self, address: Option<IpAddr>) -> Result<Lease<'a>, Failure> {
        let address = self.leased_address(address).await?;
        if address.is_unspecified() {
            return Err(Failure::invalid(format!("nobody comes from {address}, so a lease on it would admit nobody"))
                .with_hint("give one machine's public address, or none to mean this machine"));
        }
        let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        let by = self.target.principal().await.as_deref().map(taker_for_tag);
        Ok(Lease { run: self, id, by, address })
    }

    /// The leases on every port of the group, those that have run out too.
    pub async fn leases(&self) -> Result<Vec<LeaseRecord>, Failure> {
        self.require_leases()?;
        Ok(records(&self.target.observe().await?))
    }

    /// The end of every lease on `address`, or else on the caller's, whoever took it.
    pub async fn lease_ending(&'a self, address: Option<IpAddr>) -> Result<LeaseEnding<'a>, Failure> {
        let address = self.leased_address(address).await?;
        let observed = self.target.observe().await?;
        let mut leases = records(&observed);
        leases.retain(|lease| lease.address == address);
        let is_live_here = leases.iter().any(|lease| lease.port == observed.port && !lease.expired);
        let plan = Plan::new(observed, &Goal::sweep(), Timestamp::now());
        let mut ending = LeaseEnding { run: self, address, leases, refusals: Vec::new(), warnings: Vec::new() };
        if !ending.leases.is_empty() {
            ending.refusals = guards::limits(&plan);
        }
        let is_cut_off = is_live_here && !plan.lasting_after().collect::<Coverage>().covers(&address.into());
        if is_cut_off && !self.options.force && plan.observed.node_path != NodePath::Inside {
            ending.guard_the_nodes(&plan.observed).await?;
        }
        Ok(ending)
    }

    /// Removes expired leases and nothing else, without discovery. Errors are ignored here, because the rest of the run
    /// hits and reports them.
    pub(super) async fn sweep(&self) {
        if self.target.takes_leases()
            && let Err(failure) = self.pursue(&Goal::sweep()).await
        {
            tracing::debug!("cannot sweep leases: {failure}");
        }
    }

    fn require_leases(&self) -> Result<(), Failure> {
        if !self.target.takes_leases() {
            return Err(Failure::invalid(
                "leases need a security group that kreach writes directly, or an EKS cluster",
            )
            .with_hint("add the address to the allowlist's `from` instead"));
        }
        Ok(())
    }

    async fn leased_address(&self, address: Option<IpAddr>) -> Result<IpAddr, Failure> {
        self.require_leases()?;
        match address {
            Some(address) => Ok(address.to_canonical()),
            None => self.caller().await,
        }
    }

    async fn pursue(&self, goal: &Goal) -> Result<Plan, Failure> {
        let plan = async || {
            let mut observed = self.target.observe().await?;
            if let Some(doubt) = observed.unclear_port.take() {
                return Err(doubt);
            }
            let mut plan = Plan::new(observed, goal, Timestamp::now());
            plan.refusals = guards::limits(&plan);
            Ok(plan)
        };
        self.converge(plan().await?, Consent::AnyPlan, plan).await
    }

    /// Expires the claims, and then sweeps. Were they simply taken away, two leases on one address that ended together
    /// could each leave the rule to the other, and it would stay for ever.
    async fn end_leases(&self, ids: &[&str]) -> Result<Plan, Failure> {
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or(Timestamp::MIN);
        let is_ending = |claim: &Claim| matches!(claim, Claim::Lease { id, .. } if ids.contains(&id.as_str()));
        let ended = |claim: &Claim| match claim.clone() {
            Claim::Lease { id, by, until } => Claim::Lease { id, by, until: until.min(now) },
            other => other,
        };
        for entry in self.target.observe().await?.entries {
            let claims: Vec<_> = entry.claims.iter().filter(|claim| is_ending(claim)).map(ended).collect();
            if !claims.is_empty() {
                let mut line = Line::new(Action::Mark, entry.peer, Kind::Lease, String::new(), claims);
                line.handle = Some(entry.handle);
                self.target.write(&[&line], &self.options).await?;
            }
        }
        // Reads are eventually consistent and may show the old expiry, so apply the new one to what was read.
        let plan = async || {
            let mut observed = self.target.observe().await?;
            let claims = observed.entries.iter_mut().flat_map(|entry| &mut entry.claims);
            claims.filter(|claim| is_ending(claim)).for_each(|claim| *claim = ended(claim));
            // Also remove this lease's claim if its rule was never created, whatever its expiry.
            let stray = observed.leftovers.iter().map(|(_, claim)| claim).find(|claim| is_ending(claim));
            let goal = stray.map_or_else(Goal::sweep, |claim| Goal::own_entries_only(claim.clone(), BTreeMap::new()));
            Ok(Plan::new(observed, &goal, Timestamp::now()))
        };
        self.converge(plan().await?, Consent::AnyPlan, plan).await
    }
}

impl Lease<'_> {
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Records this name as the taker, where the cloud does not say whose credentials these are.
    #[must_use]
    pub fn or_taken_by(self, name: &str) -> Self {
        Self { by: self.by.or_else(|| Some(taker_for_tag(name))), ..self }
    }

    /// Admits the address for `term` from now, or extends the lease to that, and sweeps those that have run out.
    /// Returns when it ends; `None` if someone else's rule for this very address leaves nothing to lease.
    pub async fn hold(&self, term: Duration) -> Result<Option<Timestamp>, Failure> {
        Ok(self.admit(term).await?.own_end)
    }

    /// Like [`Lease::hold`], and tells what else admits the address.
    pub async fn admit(&self, term: Duration) -> Result<Admission, Failure> {
        let until = Timestamp::now().checked_add(term).and_then(|end| Timestamp::from_second(end.as_second() + 1));
        let until = until.map_err(|_| Failure::invalid("the lease is too long"))?;
        let claim = Claim::Lease { id: self.id.clone(), by: self.by.clone(), until };
        let goal =
            Goal::own_entries_only(claim, [(self.address.into(), WantedRange::new(Kind::Lease, "lease"))].into());
        let observed = self.run.pursue(&goal).await?.observed;
        let is_held = observed.entries.iter().any(|entry| entry.claims.contains(&goal.claim));
        Ok(Admission { own_end: is_held.then_some(until), ..Admission::of(self.address, observed) })
    }

    /// Whether something that does not end admits the address already.
    pub async fn is_needless(&self) -> Result<bool, Failure> {
        Ok(Admission::of(self.address, self.run.target.observe().await?).lasting.is_some())
    }

    pub async fn end(&self) -> Result<(), Failure> {
        self.run.end_leases(&[&self.id]).await.map(drop)
    }
}

impl LeaseEnding<'_> {
    /// Refuses to end a lease on the nodes' address, which someone may have taken to fix an outage. The caller is not
    /// guarded: ending their access is the point of the command.
    async fn guard_the_nodes(&mut self, observed: &Observed) -> Result<(), Failure> {
        let run = self.run;
        let marked = run.list.sources.iter().filter(|source| source.nodes);
        let (found, _) = sources::discover_some(marked, &*run.target, run.clouds).await;
        let address = IpNet::from(self.address);
        let hint = "apply an allowlist that admits the nodes first";
        match run.with_network(Nodes::default(), observed).await {
            Ok(nodes) => self.refusals.extend(nodes.behind_gateways(|gateway| *gateway == address, hint)),
            Err(PollError::Failed(failure)) if failure.kind != FailureKind::Denied => return Err(failure),
            // Only warn. Permission to take a lease must be enough to end it, even without permission to read the
            // network.
            Err(_) => self.warnings.push(format!("cannot see whether the nodes leave through {}", self.address)),
        }
        if found.nodes.iter().any(|range| range.contains(&address)) {
            let message = format!("the plan cuts off {}, which the allowlist marks `nodes: true`", self.address);
            self.refusals.push(Refusal::guard(message, hint));
        }
        Ok(())
    }

    /// Ends the leases, and tells what admits the address afterwards.
    pub async fn apply(&self) -> Result<Admission, Failure> {
        if let Some(refusal) = self.refusals.first() {
            return Err(Failure::rejected(&refusal.message).with_hint(&refusal.hint));
        }
        let ids: Vec<_> = self.leases.iter().map(|lease| lease.id.as_str()).collect();
        let ports: BTreeSet<_> = self.leases.iter().map(|lease| lease.port).collect();
        for run in ports.into_iter().filter_map(|port| self.run.on_port(port)) {
            run.end_leases(&ids).await?;
        }
        Ok(Admission::of(self.address, self.run.target.observe().await?))
    }
}

impl Admission {
    fn of(address: IpAddr, observed: Observed) -> Self {
        let is_live_here =
            |lease: &LeaseRecord| lease.address == address && lease.port == observed.port && !lease.expired;
        let longest = records(&observed).into_iter().filter(is_live_here).max_by_key(|lease| lease.until);
        let plan = Plan::new(observed, &Goal::sweep(), Timestamp::now());
        let entries = plan.lines.iter().filter(|line| line.is_listed_after() && line.kind != Kind::Lease);
        let doors = plan.side_doors.iter().map(|door| (&door.source, &door.why));
        let mut others = entries.map(|line| (&line.source, &line.why)).chain(doors);
        let lasting = others.find(|(source, _)| source.range().is_some_and(|range| range.contains(&address)));
        Self {
            own_end: None,
            longest,
            lasting: lasting.map(|(source, why)| format!("{source}, {why}")),
            admits_everyone: plan.admits_everyone_now(),
        }
    }
}

fn records(observed: &Observed) -> Vec<LeaseRecord> {
    let record = |PortClaim { port, range, claim }| {
        let expired = claim.has_expired(Timestamp::now());
        let Claim::Lease { id, by, until } = claim else { return None };
        Some(LeaseRecord { id, address: range.addr(), port, until, expired, by })
    };
    let mut records: Vec<_> = observed.claims().filter_map(record).collect();
    records.sort_by_key(|lease| (lease.address, lease.until));
    records
}
