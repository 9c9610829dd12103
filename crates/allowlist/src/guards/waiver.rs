//! Lets one change past the guards. Any further removal by a later plan of the same run is still guarded.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use kreach_k8s::digest;

use crate::line::Action;
use crate::plan::{Plan, Refusal};

#[derive(Debug, Clone, Default)]
pub(crate) struct Waiver {
    /// Covers the first plan, whatever that is.
    pub force: bool,
    /// Each covers the plan that has this digest.
    pub confirmed: Vec<String>,
    /// Goes into each digest, to tell a change from the same one at another time.
    pub occasion: String,
    /// The ranges that may go, by port.
    granted: RefCell<BTreeMap<u16, BTreeSet<IpNet>>>,
}

impl Waiver {
    pub(crate) fn new(force: bool) -> Self {
        Self { force, ..Self::default() }
    }

    /// What the plan takes away, less what has been let through.
    pub(crate) fn unwaived(&self, plan: &mut Plan) -> BTreeSet<IpNet> {
        let mut granted = self.granted.borrow_mut();
        let is_forced = self.force && !granted.contains_key(&plan.port);
        let granted = granted.entry(plan.port).or_default();
        if is_forced {
            granted.extend(plan.withdrawn());
            let ranges = granted.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
            plan.warnings
                .extend((!ranges.is_empty()).then(|| format!("overridden: no guard checks the loss of {ranges}")));
        }
        &plan.withdrawn() - granted
    }

    /// Puts the refusals on the plan, or lets them through if they are the ones that were confirmed.
    pub(crate) fn settle(&self, plan: &mut Plan, refusals: Vec<Refusal>) {
        if refusals.is_empty() {
            return;
        }
        let digest = self.digest(plan, &refusals);
        if self.confirmed.contains(&digest) {
            self.granted.borrow_mut().entry(plan.port).or_default().extend(plan.withdrawn());
            plan.warnings.extend(refusals.iter().map(|refusal| format!("overridden: {}", refusal.message)));
        } else {
            plan.digest = Some(digest);
            plan.refusals = refusals;
        }
    }

    /// The digest of a plan and its refusals. On AWS it includes rule IDs, so a recreated rule needs a new
    /// confirmation.
    fn digest(&self, plan: &Plan, refusals: &[Refusal]) -> String {
        let added: BTreeSet<_> = plan.ranges(|line| line.action == Action::Add).collect();
        let after: BTreeSet<_> = plan.lasting_after().collect();
        let handles: Vec<_> = plan.changes().filter(|line| line.withdraws()).map(|line| &line.handle).collect();
        // Leave out the text of lookup failures: it can differ between attempts, and the digest must not.
        let objections: BTreeSet<_> =
            refusals.iter().map(|refusal| if refusal.is_doubt { &refusal.hint } else { &refusal.message }).collect();
        digest(&(&self.occasion, &plan.target, plan.port, plan.withdrawn(), handles, added, after, objections))
    }
}
