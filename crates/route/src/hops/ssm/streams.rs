//! The streams of one session, and what they reveal about whether the agent can still reach its target.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kreach_net::{Failure, Target};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backlog::Feed;

/// The agent resolves its target once, at the start of a session. After this many failed dials in a row, or this long
/// with a new stream unanswered, the addresses may have changed, and only a new session will find out.
const STALE_AFTER_FAILURES: u32 = 2;
const STALE_AFTER_SILENCE: Duration = Duration::from_secs(5);
pub(super) const NO_CONNECTION_HINT: &str =
    "check that the target's security group admits the bastion, and that the bastion's lets it out";

struct Entry {
    feed: Arc<Feed>,
    opened: Instant,
    last_data: Option<Instant>,
    uploaded: Arc<AtomicUsize>,
    _removed: DropGuard,
}

#[derive(Default)]
pub(super) struct Streams {
    open: HashMap<u32, Entry>,
    opened: u32,
    /// Failed dials that have been announced. The announcement names no stream, but that stream's end follows it.
    failures_to_place: u32,
    failures_in_a_row: u32,
    last_first_byte: Option<Instant>,
}

impl Streams {
    /// The new stream's id, and a token that is cancelled when it is removed. Its writer counts bytes in `uploaded`.
    pub(super) fn add(&mut self, feed: Arc<Feed>, uploaded: Arc<AtomicUsize>) -> (u32, CancellationToken) {
        self.opened += 1;
        let id = 1 + 2 * self.opened;
        let removed = CancellationToken::new();
        self.open.insert(
            id,
            Entry { feed, opened: Instant::now(), last_data: None, uploaded, _removed: removed.clone().drop_guard() },
        );
        (id, removed)
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    /// The bytes that the open streams have sent in all.
    pub(super) fn uploaded(&self) -> usize {
        self.open.values().map(|entry| entry.uploaded.load(Ordering::Relaxed)).sum()
    }

    /// Notes that data came for a stream, and returns where it goes.
    pub(super) fn data_for(&mut self, id: u32) -> Option<Arc<Feed>> {
        let entry = self.open.get_mut(&id)?;
        if entry.last_data.replace(Instant::now()).is_none() {
            self.last_first_byte = entry.last_data;
            self.failures_in_a_row = 0;
        }
        Some(entry.feed.clone())
    }

    pub(super) fn last_data(&self, id: u32) -> Option<Instant> {
        self.open.get(&id)?.last_data
    }

    pub(super) fn dial_failed(&mut self) {
        self.failures_to_place += 1;
        self.failures_in_a_row += 1;
    }

    pub(super) fn closed_by_agent(&mut self, id: u32, target: &Target) {
        let entry = self.open.remove(&id);
        let failed = self.failures_to_place > 0 && entry.as_ref().is_none_or(|entry| entry.last_data.is_none());
        self.failures_to_place -= u32::from(failed);
        let failure =
            || Failure::rejected(format!("the bastion cannot connect to {target}")).with_hint(NO_CONNECTION_HINT);
        if let Some(entry) = entry {
            entry.feed.finish(if failed { Err(failure()) } else { Ok(()) });
        }
    }

    pub(super) fn remove(&mut self, id: u32) {
        if self.open.remove(&id).is_some_and(|entry| self.is_ignored(&entry)) {
            self.failures_in_a_row = STALE_AFTER_FAILURES;
        }
    }

    pub(super) fn fail_all(&mut self, failure: &Failure) {
        self.open.drain().for_each(|(_, entry)| entry.feed.finish(Err(failure.clone())));
    }

    pub(super) fn is_stale(&self) -> bool {
        self.failures_in_a_row >= STALE_AFTER_FAILURES || self.has_ignored()
    }

    /// The agent dials with no timeout, so this is all that shows of a target that drops packets.
    pub(super) fn has_ignored(&self) -> bool {
        self.open.values().any(|entry| self.is_ignored(entry))
    }

    fn is_ignored(&self, entry: &Entry) -> bool {
        entry.opened.elapsed() > STALE_AFTER_SILENCE && self.last_first_byte.is_none_or(|at| at < entry.opened)
    }
}
