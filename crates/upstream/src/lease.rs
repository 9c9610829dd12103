//! One request's place on a connection, which it keeps until its reply has been read or dropped.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use kreach_net::Failure;
use kreach_net::http::HttpError;
use kreach_os::lock;
use kreach_route::health::State;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::protocol::Receiver;

/// A connection that was heard this recently is taken to be alive.
const FRESH: Duration = Duration::from_secs(1);
/// A reply that takes longer than this makes the connection prove that it is alive.
const DOUBT_AFTER: Duration = Duration::from_millis(200);
/// A reply is a download from this size on.
const DOWNLOAD_BYTES: usize = 1 << 20;

/// What leases tell their pool.
#[derive(Default)]
pub(crate) struct Signals {
    /// Changes when a request that found no connection may find one now.
    pub room: watch::Sender<()>,
    /// Asks for a connection ahead of need.
    pub spare_wanted: Notify,
}

pub struct Lease {
    connection: Arc<Connection>,
    signals: Arc<Signals>,
    received: usize,
}

/// The rest of a reply.
pub struct Body {
    lease: Lease,
    receiver: Receiver,
}

impl Lease {
    pub(crate) fn new(connection: Arc<Connection>, signals: Arc<Signals>) -> Self {
        lock(&connection.usage).requests += 1;
        Self { connection, signals, received: 0 }
    }

    /// Whether the connection is alive just now, which may take a ping to find out. Ask before a write, since one that
    /// is sent into a dead connection can never be sent again.
    pub async fn confirm(&self) -> bool {
        let connection = &self.connection;
        if connection.silence() < FRESH {
            return true;
        }
        if !connection.can_be_pinged() {
            lock(&connection.usage).is_retired = true;
            return false;
        }
        let heard = connection.next_heard();
        let mut state = self.state();
        connection.doubt.notify_one();
        tokio::select! {
            biased;
            _ = state.wait_for(|state| *state != State::Up) => false,
            () = heard => true,
        }
    }

    /// Follows the connection's health.
    pub fn state(&self) -> watch::Receiver<State> {
        self.connection.state.subscribe()
    }

    /// `request` has a whole URL. Returns once the reply's head has come.
    pub async fn send(self, request: Request<Bytes>) -> Result<Response<Body>, HttpError> {
        let in_doubt = async {
            sleep(DOUBT_AFTER).await;
            self.connection.doubt.notify_one();
            pending().await
        };
        let outcome = tokio::select! {
            outcome = self.connection.sender.send(request) => outcome,
            never = in_doubt => never,
        };
        if let Err(HttpError::NotSent(_)) = outcome {
            // Most likely a GOAWAY, after which the server finishes what it has begun.
            lock(&self.connection.usage).is_retired = true;
        }
        Ok(outcome?.map(|receiver| Body { lease: self, receiver }))
    }

    fn is_download(&self) -> bool {
        self.received >= DOWNLOAD_BYTES
    }

    fn count(&mut self, bytes: usize) {
        let was_download = self.is_download();
        self.received = self.received.saturating_add(bytes);
        if self.is_download() {
            let mut usage = lock(&self.connection.usage);
            usage.last_downloaded = Instant::now();
            if !was_download {
                usage.downloads += 1;
                self.signals.spare_wanted.notify_one();
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let capacity = self.connection.sender.capacity();
        let mut usage = lock(&self.connection.usage);
        if self.is_download() || usage.requests >= capacity {
            self.signals.room.send_replace(());
        }
        usage.requests -= 1;
        usage.downloads -= usize::from(self.is_download());
        usage.last_released = Instant::now();
    }
}

impl Body {
    /// `None` only if the server finished the reply. May be cancelled.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let data = self.receiver.next().await?;
        self.lease.count(data.as_ref().map_or(0, Bytes::len));
        Ok(data)
    }
}
