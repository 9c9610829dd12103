//! Keeps one connection to the API server open ahead of need, which saves the next client a round trip.
//!
//! Users opt in, because its link may have died unnoticed. Bytes are never replayed, so the client that takes it then
//! gets a reset, where one that dials for itself would only wait.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use kreach_net::{Dial, Stream, Target};
use kreach_os::lock;
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Cluster;

/// The API server hangs up on a connection that has said nothing for 32 s.
const LIFETIME: Duration = Duration::from_secs(25);
/// The API server logs a line for each one that goes unused, so an idle tunnel stops.
const MOST_UNUSED: usize = 5;

#[derive(Default)]
pub(super) struct Ahead {
    ready: Mutex<Option<Opened>>,
    pub wanted: Notify,
}

struct Opened {
    stream: Stream,
    target: Target,
    /// The wall clock also runs while this machine sleeps.
    at: SystemTime,
}

impl Cluster {
    pub async fn keep_one_ahead(self: Arc<Self>) {
        if !self.entry.spec.open_ahead || self.local_front.is_some() {
            return;
        }
        loop {
            self.ahead.wanted.notified().await;
            for _ in 0..MOST_UNUSED {
                let Some(target) = self.known_server().map(|server| server.target.clone()) else { break };
                let Ok(stream) = self.dial(&target).await else { break };
                *lock(&self.ahead.ready) = Some(Opened { stream, target, at: SystemTime::now() });
                tokio::select! {
                    () = sleep(LIFETIME) => continue,
                    () = self.ahead.wanted.notified() => self.ahead.wanted.notify_one(),
                    // The route has changed. Opening another connection could start a login that no client has asked for.
                    () = self.route.next_change() => {}
                }
                break;
            }
            *lock(&self.ahead.ready) = None;
        }
    }

    /// Also asks for the next.
    pub fn take_ahead(&self, wanted: &Target) -> Option<Stream> {
        self.ahead.wanted.notify_one();
        let Opened { mut stream, target, at } = lock(&self.ahead.ready).take()?;
        // A TLS server never speaks first, so whatever can be read is the end.
        let is_open = stream.read(&mut [0]).now_or_never().is_none();
        (is_open && target == *wanted && at.elapsed().is_ok_and(|age| age < LIFETIME)).then_some(stream)
    }
}
