//! What a plan is judged by, beyond aws-auth and the access entries themselves.

use std::collections::BTreeSet;

use kreach_aws_auth::Ledger;

use super::bindings::{Bindings, Sessions};
use super::entries::Lookups;
use super::{Access, Principal};

#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// What IAM says of the principals that it was asked about.
    pub lookups: Lookups,
    /// `None` if RBAC was not read.
    pub bindings: Option<Bindings>,
    /// The names of EKS's access policies, if they were listed.
    pub policies: Option<BTreeSet<String>>,
    /// The ledger of the last saved version, if aws-auth has lost its own; and any used digests that it has lost.
    pub lost_ledger: Ledger,
    /// What could not be read, for the plan's warnings.
    pub gaps: Vec<String>,
}

impl Evidence {
    pub(super) fn administrators(&self, principal: &Principal, access: &Access) -> Option<Sessions> {
        self.bindings.as_ref().unwrap_or(&Bindings::default()).administrators(principal, access)
    }
}
