//! Finds dead access entries. EKS binds an entry to its principal's unique ID, so the entry stops working when that
//! role or user is deleted. It stays listed, and stays dead if the principal is recreated under the same name.

use std::fmt;

use futures_util::{StreamExt, TryStreamExt, stream};
use kreach_cloud::aws::iam::Identity;
use kreach_net::Failure;

use super::{CALLS_AT_ONCE, EksCluster, EksState, Entry};

#[derive(Debug, Clone)]
pub(crate) struct DeadEntry {
    pub entry: Entry,
    pub cause: String,
}

impl fmt::Display for DeadEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the access entry of {} is dead: {}", self.entry.principal_arn, self.cause)
    }
}

impl EksCluster {
    /// Puts each of `entries` into `state`, as live or as dead. Those of other accounts cannot be checked.
    pub(crate) async fn sort_out(&self, entries: Vec<Entry>, state: &mut EksState) {
        let checks = entries.iter().map(|entry| self.cause_of_death(entry, &state.account));
        let causes = stream::iter(checks).buffered(CALLS_AT_ONCE).try_collect::<Vec<_>>().await;
        let causes = causes.unwrap_or_else(|failure| {
            state.unchecked = Some(failure);
            vec![None; entries.len()]
        });
        for (entry, cause) in entries.into_iter().zip(causes) {
            match cause {
                Some(cause) => state.dead.push(DeadEntry { entry, cause }),
                None => drop(state.entries.insert(entry.principal.key(), entry)),
            }
        }
    }

    async fn cause_of_death(&self, entry: &Entry, account: &str) -> Result<Option<String>, Failure> {
        if !self.can_look_up(&entry.principal, account) {
            return Ok(None);
        }
        Ok(match self.namesake(&entry.principal).await? {
            None => Some("IAM has no such principal".to_owned()),
            Some(Identity { arn, .. }) if !arn.eq_ignore_ascii_case(&entry.principal_arn) => {
                Some(format!("IAM now has {arn} under that name"))
            }
            Some(Identity { created, .. }) => created
                .filter(|created| entry.created.is_some_and(|entry_created| created.as_second() as f64 > entry_created))
                .map(|created| format!("the principal was deleted, and made again at {created}")),
        })
    }
}
