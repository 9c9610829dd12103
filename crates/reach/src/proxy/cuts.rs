//! Remembers the connections that were cut or left unanswered, because some clients take that for a clean end.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use kreach_net::{Failure, Target};
use kreach_os::lock;
use tokio::time::Instant;

use super::lookup::Peer;

/// Finding a client's process is slow, and a thousand connections can be cut at once.
const MOST_FOR_ONE_TARGET: usize = 16;

/// A connection that was cut or left unanswered, with no new one to the same target of the same cluster since.
#[derive(Debug, Clone)]
pub struct Cut {
    /// Tells it from the tunnel's other cuts.
    pub id: u64,
    pub at: Instant,
    pub failure: Failure,
    /// The process that had the connection, where that is known.
    pub process: Option<u32>,
    way: Arc<Way>,
}

#[derive(Debug, PartialEq, Eq)]
struct Way {
    cluster: String,
    target: Target,
}

#[derive(Default)]
pub(crate) struct Cuts {
    standing: Mutex<Vec<Cut>>,
    next_id: AtomicU64,
}

impl Cuts {
    pub(crate) fn standing(&self) -> Vec<Cut> {
        lock(&self.standing).clone()
    }

    /// A new connection shows that a client has tried again, and so clears the cuts on its own way.
    pub(super) fn connected<'a>(&'a self, cluster: &str, target: &Target, peer: Peer<'a>) -> CutReporter<'a> {
        let reporter = self.reporter(cluster, target, peer);
        lock(&self.standing).retain(|cut| cut.way != reporter.way);
        reporter
    }

    pub(super) fn reporter<'a>(&'a self, cluster: &str, target: &Target, peer: Peer<'a>) -> CutReporter<'a> {
        let way = Arc::new(Way { cluster: cluster.to_owned(), target: target.clone() });
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        CutReporter { cuts: self, id, way, peer, noted: AtomicBool::new(false) }
    }
}

/// Reports for one connection.
pub(super) struct CutReporter<'a> {
    cuts: &'a Cuts,
    id: u64,
    way: Arc<Way>,
    peer: Peer<'a>,
    noted: AtomicBool,
}

impl CutReporter<'_> {
    /// Call it while the client's socket is still open.
    pub(super) fn note(&self, failure: Failure) {
        self.noted.store(true, Ordering::Relaxed);
        let mut standing = lock(&self.cuts.standing);
        let is_full = standing.iter().filter(|cut| cut.way == self.way).count() >= MOST_FOR_ONE_TARGET;
        match standing.iter_mut().rfind(|cut| cut.id == self.id || (is_full && cut.way == self.way)) {
            Some(cut) => {
                cut.at = Instant::now();
                cut.failure = failure;
            }
            None => {
                let process = self.peer.process();
                standing.push(Cut { id: self.id, at: Instant::now(), failure, process, way: self.way.clone() });
            }
        }
    }

    /// The connection was only slow.
    pub(super) fn withdraw(&self) {
        if self.noted.swap(false, Ordering::Relaxed) {
            lock(&self.cuts.standing).retain(|cut| cut.id != self.id);
        }
    }
}
