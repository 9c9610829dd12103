//! When aws-auth has been deleted, brings back the node roles of its last saved version.

use std::collections::BTreeSet;

use kreach_aws_auth::access::NODES;
use kreach_aws_auth::flaws;

use super::Planner;
use crate::{Backend, Change, Flaw};

const MAX_NAMED: usize = 5;

impl Planner<'_> {
    /// Other grants are reported but not restored: whoever deleted aws-auth may have meant to revoke them.
    pub(super) fn restore_nodes(&mut self) {
        let observed = self.observed;
        let Some(saved) = observed.last_saved.as_ref().filter(|_| self.plan.backend == Backend::AwsAuth) else {
            return;
        };
        let planned: BTreeSet<_> = self.plan.changes.iter().map(Change::key).collect();
        let mut lost = Vec::new();
        for (principal, entry) in saved.aws_auth.live() {
            if planned.contains(&principal.key()) || observed.entry(&principal.key()).is_some() {
                continue;
            }
            if entry.access.has_group(NODES) && !flaws::of(&entry.arn, &entry.access).iter().any(Flaw::is_error) {
                let version = saved.version;
                self.warn(&principal, &format!("aws-auth is missing; this node role comes from version {version}"));
                let change = Change::new(principal, None, Some(entry.access.clone()));
                self.plan.changes.push(Change { stays_unowned: true, ..change });
            } else {
                lost.push(principal.to_string());
            }
        }
        lost.extend(saved.aws_auth.accounts().iter().map(|(id, _)| format!("the account {id}")));
        if !lost.is_empty() {
            let more = lost.len().saturating_sub(MAX_NAMED);
            lost.truncate(MAX_NAMED);
            lost.extend((more > 0).then(|| format!("{more} more")));
            self.plan.warnings.push(format!(
                "aws-auth is missing, and `kreach identity rollback --to {}` restores what else it had: {}",
                saved.version,
                lost.join(", ")
            ));
        }
    }
}
