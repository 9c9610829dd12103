//! The way to one port of one machine. Each stream on it is a Bastion session with a TCP connection of its own, so
//! the link is alive for as long as the Bastion can be reached, whatever becomes of any one of them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kreach_cloud::azure::bastion::Gateway;
use kreach_net::{Failure, FailureKind, Stream, Target};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::keep_alive::KeepAlive;
use super::sessions::{Sessions, Shared};
use crate::Link;

/// How long the open sessions have to answer before a new connection is tried as well.
const NEW_CONNECTION_AFTER: Duration = Duration::from_millis(400);
/// A link this old that fails may be out of date: the Bastion or the machine may have been replaced.
const OUTDATED_AFTER: Duration = Duration::from_secs(5);

pub(super) struct BastionLink {
    shared: Arc<Shared>,
    target: Target,
    capacity: usize,
    sessions: Arc<Sessions>,
    made: Instant,
    /// Once cancelled, new streams go to a new link. Those that it has are left alone.
    outdated: CancellationToken,
}

impl BastionLink {
    pub(super) fn new(
        gateway: Gateway,
        target: Target,
        capacity: usize,
        sessions: Arc<Sessions>,
        outdated: CancellationToken,
    ) -> Self {
        let shared = Arc::new(Shared { gateway, keep_alive: KeepAlive::default(), closed: CancellationToken::new() });
        Self { shared, target, capacity, sessions, made: Instant::now(), outdated }
    }
}

#[async_trait]
impl Link for BastionLink {
    async fn open(&self, _: &Target) -> Result<Stream, Failure> {
        let room = self.sessions.reserve(self.capacity).await?;
        let opened = self.sessions.open(self.shared.clone(), room).await.inspect_err(|failure| {
            if failure.kind != FailureKind::Rejected && self.made.elapsed() > OUTDATED_AFTER {
                self.outdated.cancel();
            }
        });
        Ok(Box::new(opened?))
    }

    fn accepts(&self, target: &Target) -> bool {
        *target == self.target && !self.outdated.is_cancelled()
    }

    async fn ping(&self) {
        let new_connection = async {
            loop {
                sleep(NEW_CONNECTION_AFTER).await;
                if self.shared.gateway.dial().await.is_ok() {
                    return self.shared.keep_alive.answered();
                }
            }
        };
        tokio::select! {
            () = self.shared.keep_alive.ask() => {}
            () = new_connection => {}
        }
    }

    async fn close(&self) {
        self.shared.closed.cancel();
    }
}

impl Drop for BastionLink {
    fn drop(&mut self) {
        self.shared.closed.cancel();
    }
}
