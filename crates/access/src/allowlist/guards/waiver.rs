//! Lets one change past the guards. Whatever a later plan of the same run takes away besides is guarded as usual.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::allowlist::plan::Plan;
use crate::operator::digest;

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

    /// Names what a plan takes away and what it leaves. Making the plan's additions does not change it.
    pub(crate) fn digest(&self, plan: &Plan) -> String {
        let after: BTreeSet<_> = plan.lasting_after().collect();
        digest(&(&self.occasion, &plan.target, plan.port, plan.withdrawn(), after))
    }

    /// What the plan takes away, less what has been let through.
    pub(crate) fn unwaived(&self, plan: &Plan) -> BTreeSet<IpNet> {
        let mut granted = self.granted.borrow_mut();
        let is_forced = self.force && !granted.contains_key(&plan.port);
        let granted = granted.entry(plan.port).or_default();
        if is_forced || self.confirmed.contains(&self.digest(plan)) {
            granted.extend(plan.withdrawn());
        }
        &plan.withdrawn() - granted
    }
}
