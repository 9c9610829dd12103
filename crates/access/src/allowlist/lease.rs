//! Admits one address for a while. The expiry is a claim on the rule, so whoever comes next can sweep it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use kreach_net::Failure;

use super::claim::Claim;
use super::guards;
use super::plan::{Action, Goal, Kind, Line, Plan, Want};
use super::run::{Consent, Run};

pub struct Lease<'a> {
    run: &'a Run<'a>,
    id: String,
    address: IpAddr,
}

impl<'a> Run<'a> {
    /// A lease, not yet taken, for `address` or else for the caller.
    pub async fn lease(&'a self, address: Option<IpAddr>) -> Result<Lease<'a>, Failure> {
        if !self.target.takes_leases() {
            return Err(Failure::invalid("leases need a security group that kreach writes directly").with_hint(
                "EKS takes minutes for each change, and a Cluster API provider deletes rules it does not know",
            ));
        }
        let address = match address {
            Some(address) => address.to_canonical(),
            None => self.caller().await?,
        };
        let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
        Ok(Lease { run: self, id, address })
    }

    /// Removes the leases that have run out, and nothing else. It needs no discovery. A failure is left for
    /// the rest of the run to meet and report.
    pub(super) async fn sweep(&self) {
        if !self.target.takes_leases() {
            return;
        }
        let nobody = Claim::Lease { id: String::new(), until: Timestamp::MIN };
        if let Err(failure) = self.pursue(&Goal::modest(nobody, BTreeMap::new())).await {
            tracing::debug!("cannot sweep leases: {failure}");
        }
    }

    async fn pursue(&self, goal: &Goal) -> Result<Plan, Failure> {
        let plan = async || {
            let mut plan = Plan::new(self.target.observe().await?, goal, Timestamp::now());
            plan.refusals = guards::limits(&plan);
            Ok(plan)
        };
        self.converge(plan().await?, Consent::AnyPlan, plan).await
    }
}

impl Lease<'_> {
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Admits the address for `term` from now, or extends the lease to that, and sweeps those that have run out.
    /// Returns when it ends; `None` if someone else's rule for this very address leaves nothing to lease.
    pub async fn hold(&self, term: Duration) -> Result<Option<Timestamp>, Failure> {
        let until = Timestamp::now().checked_add(term).and_then(|end| Timestamp::from_second(end.as_second() + 1));
        let until = until.map_err(|_| Failure::invalid("the lease is too long"))?;
        let want = Want { kind: Kind::Lease, reasons: vec!["lease".to_owned()] };
        let goal = Goal::modest(self.claim(until), [(self.address.into(), want)].into());
        let plan = self.run.pursue(&goal).await?;
        Ok(plan.observed.entries.iter().any(|entry| entry.claims.contains(&goal.claim)).then_some(until))
    }

    /// Expires the claim, and then sweeps. Were it simply taken away, two leases on one address that ended together
    /// could each leave the rule to the other, and it would stay for ever.
    pub async fn end(&self) -> Result<(), Failure> {
        let is_mine = |claim: &Claim| matches!(claim, Claim::Lease { id, .. } if *id == self.id);
        let ended = self.claim(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or(Timestamp::MIN));
        for entry in
            self.run.target.observe().await?.entries.into_iter().filter(|entry| entry.claims.iter().any(is_mine))
        {
            let (source, handle, claims) = (entry.peer, Some(entry.handle), vec![ended.clone()]);
            let why = String::new();
            let line = Line { action: Action::Mark, source, kind: Kind::Lease, why, claims, handle, sweep: false };
            self.run.target.write(&[&line], &self.run.options).await?;
        }
        // A read may still show the old expiry, which must not pass for a lease that is over.
        let plan = async || {
            let mut observed = self.run.target.observe().await?;
            let claims = observed.entries.iter_mut().flat_map(|entry| &mut entry.claims);
            claims.filter(|claim| is_mine(claim)).for_each(|claim| *claim = ended.clone());
            // A mark whose rule never came is this lease's to remove, whatever expiry it has.
            let stray = observed.leftovers.iter().map(|(_, claim)| claim).find(|claim| is_mine(claim));
            let goal = Goal::modest(stray.unwrap_or(&ended).clone(), BTreeMap::new());
            Ok(Plan::new(observed, &goal, Timestamp::now()))
        };
        self.run.converge(plan().await?, Consent::AnyPlan, plan).await.map(drop)
    }

    fn claim(&self, until: Timestamp) -> Claim {
        Claim::Lease { id: self.id.clone(), until }
    }
}
