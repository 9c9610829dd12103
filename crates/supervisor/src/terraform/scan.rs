//! Finds Terraform's providers cheaply enough to be asked many times a second, by looking only at new processes.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use kreach_os::process::{self, Pid};

use crate::child::terraform::Provider;

/// Shorter than the time from a provider's start to its first connection.
const SCAN_IS_FRESH_FOR: Duration = Duration::from_millis(10);
/// A new process has its parent's name until it starts its own program.
const MAY_STILL_EXEC_FOR: Duration = Duration::from_millis(500);
const IDS_MAY_BE_REUSED_AFTER: Duration = Duration::from_secs(60);

/// What a process was when it was last looked at.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Provider(Provider),
    /// It has the name of Terraform or of a provider. So has a provider that is still starting, however long that takes.
    NamedLikeTerraform,
    Other,
}

impl Kind {
    fn of(pid: Pid) -> Self {
        match &*process::short_name(pid) {
            "terraform" | "tofu" => Self::NamedLikeTerraform,
            "terraform-provi" => Provider::at(pid).map_or(Self::NamedLikeTerraform, Self::Provider),
            _ => Self::Other,
        }
    }
}

struct Seen {
    kind: Kind,
    first: Instant,
    last: Instant,
}

impl Seen {
    fn may_become_provider(&self) -> bool {
        match self.kind {
            Kind::Provider(_) => false,
            Kind::NamedLikeTerraform => true,
            Kind::Other => self.last <= self.first + MAY_STILL_EXEC_FOR,
        }
    }
}

#[derive(Default)]
pub(super) struct ProviderScan {
    seen: HashMap<Pid, Seen>,
    /// When it started, since a scan may be slow and misses whatever starts during it.
    last_scan: Option<Instant>,
}

impl ProviderScan {
    /// Whether the last scan saw a program that may be about to start a provider.
    pub(super) fn saw_terraform(&self) -> bool {
        self.seen.values().any(|seen| seen.kind == Kind::NamedLikeTerraform)
    }

    pub(super) fn providers(&mut self) -> Vec<Provider> {
        let now = Instant::now();
        let is_fresh = self.last_scan.is_some_and(|last| now - last < SCAN_IS_FRESH_FOR);
        if !is_fresh && let Ok(ids) = process::ids() {
            self.scan(now, ids.into_iter().collect(), Kind::of);
        }
        self.found()
    }

    fn found(&self) -> Vec<Provider> {
        let provider = |seen: &Seen| match seen.kind {
            Kind::Provider(provider) => Some(provider),
            _ => None,
        };
        self.seen.values().filter_map(provider).collect()
    }

    fn scan(&mut self, now: Instant, ids: HashSet<Pid>, kind_of: impl Fn(Pid) -> Kind) {
        if self.last_scan.replace(now).is_some_and(|last| now - last > IDS_MAY_BE_REUSED_AFTER) {
            self.seen.clear();
        }
        self.seen.retain(|pid, _| ids.contains(pid));
        for pid in ids {
            let seen = self.seen.entry(pid).or_insert(Seen { kind: Kind::Other, first: now, last: now });
            if seen.may_become_provider() {
                seen.kind = kind_of(pid);
                seen.last = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn helm() -> Provider {
        Provider { pid: process::pid(20), terraform: process::pid(10), is_helm: true }
    }

    /// The providers that are found after scans, at these milliseconds, of one process that changes its kind.
    fn found_after(scans: &[(u64, Kind)]) -> Vec<Provider> {
        let start = Instant::now();
        let mut scan = ProviderScan::default();
        for (at, kind) in scans {
            scan.scan(start + Duration::from_millis(*at), [helm().pid].into(), |_| *kind);
        }
        scan.found()
    }

    #[test]
    fn a_provider_is_found_although_it_was_first_seen_under_its_parents_name() {
        let provider = Kind::Provider(helm());
        let forked = Kind::NamedLikeTerraform;
        assert_eq!(found_after(&[(0, forked), (20, provider)]), [helm()]);
        assert_eq!(found_after(&[(0, forked), (1_000, forked), (9_000, provider)]), [helm()], "on a busy machine");
        assert_eq!(found_after(&[(0, Kind::Other), (9_000, provider)]), [helm()], "Terraform under another name");
    }

    #[test]
    fn an_old_process_is_read_again_only_once_its_id_may_have_been_reused() {
        let provider = Kind::Provider(helm());
        assert_eq!(found_after(&[(0, Kind::Other), (1_000, Kind::Other), (2_000, provider)]), []);
        assert_eq!(found_after(&[(0, Kind::Other), (1_000, Kind::Other), (90_000, provider)]), [helm()]);
    }
}
