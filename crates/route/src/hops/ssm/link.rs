//! One session as a [`Link`]. A session leads to a single target.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use kreach_cloud::aws::ssm::Ticket;
use kreach_net::{Failure, Stream, Target};
use kreach_os::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, PollSender};

use super::channel::{self, Session};
use super::lease::Lease;
use super::smux;
use super::socket::Sockets;
use super::streams::NO_CONNECTION_HINT;
use crate::backlog;
use crate::backlog::{Backlog, Feed};
use crate::{Link, PoolSizing};

/// More would share a session's 1 MB/s so thinly that their TLS handshakes time out.
pub(super) const STREAMS_PER_SESSION: usize = 128;
/// The agent's own limit on its handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// smux's only close ends both directions, so after a half-close it waits until the target has been silent this long.
const HALF_CLOSE_LINGER: Duration = Duration::from_secs(30);

pub(super) struct SsmLink {
    pub session: Arc<Session>,
    frames: mpsc::Sender<Bytes>,
}

impl SsmLink {
    pub(super) async fn establish(lease: Lease, ticket: Ticket, target: &Target) -> Result<Self, Failure> {
        let tasks = lease.api.tasks.clone();
        let sockets = Sockets::new(lease);
        let socket = sockets.open(ticket).await?;
        let (frames, to_send) = mpsc::channel(2);
        let link = Self { session: Arc::new(Session::new(target.clone())), frames };
        tasks.spawn(channel::run(link.session.clone(), sockets, socket, to_send));
        tokio::select! {
            biased;
            failure = link.ended() => return Err(failure),
            () = link.session.established.cancelled() => {}
            () = sleep(HANDSHAKE_TIMEOUT) => {
                return Err(Failure::unreachable("the agent did not answer the new session")
                    .with_hint("check that the instance can reach the ssmmessages endpoint"));
            }
        }
        Ok(link)
    }
}

impl Drop for SsmLink {
    fn drop(&mut self) {
        self.session.ended.cancel();
    }
}

#[async_trait]
impl Link for SsmLink {
    /// The agent does not answer an open, so whether it reached the target shows only later, as a failed read.
    async fn open(&self, _: &Target) -> Result<Stream, Failure> {
        let (feed, backlog) = backlog::channel(&self.session.pressure);
        let feed = Arc::new(feed);
        let half_closed = CancellationToken::new();
        let uploaded = Arc::<AtomicUsize>::default();
        let (id, removed) = lock(&self.session.streams).add(feed.clone(), uploaded.clone());
        let session = self.session.clone();
        let frames = self.frames.clone();
        tokio::spawn(Closer { session, id, feed, half_closed: half_closed.clone(), frames }.run(removed));
        let stream = SmuxStream { id, backlog, frames: PollSender::new(self.frames.clone()), half_closed, uploaded };
        match self.frames.send(smux::open(id)).await {
            Ok(()) if !self.session.ended.is_cancelled() => Ok(Box::new(stream)),
            _ => Err(self.ended().await),
        }
    }

    fn accepts(&self, target: &Target) -> bool {
        if self.session.target != *target || self.session.is_clogged() || self.session.pressure.is_congested() {
            return false;
        }
        let streams = lock(&self.session.streams);
        streams.len() < STREAMS_PER_SESSION && !streams.is_stale()
    }

    fn is_backed_up(&self) -> bool {
        self.session.pressure.is_spilling()
    }

    fn silent_target_hint(&self) -> Option<&'static str> {
        let has_ignored = lock(&self.session.streams).has_ignored();
        (has_ignored && !self.session.is_clogged()).then_some(NO_CONNECTION_HINT)
    }

    /// A session carries under 1 MB/s, and a small request queues behind a download on the same one.
    fn sizing(&self) -> Option<PoolSizing> {
        Some(PoolSizing { most_links: 4, bulk_bytes: 96 << 10, splits_bursts: true })
    }

    async fn ping(&self) {
        self.session.ping().await;
    }

    async fn ended(&self) -> Failure {
        self.session.ended.cancelled().await;
        self.session.failure.get().cloned().unwrap_or_else(|| Failure::unreachable("the SSM session was closed"))
    }

    async fn close(&self) {
        self.session.ended.cancel();
    }

    async fn interrupt(&self) -> bool {
        self.session.socket_unwanted.notify_one();
        true
    }
}

/// Sends a stream's close when its client has gone, unless the agent closes it first.
struct Closer {
    session: Arc<Session>,
    id: u32,
    feed: Arc<Feed>,
    half_closed: CancellationToken,
    frames: mpsc::Sender<Bytes>,
}

impl Closer {
    async fn run(self, removed: CancellationToken) {
        let Self { session, id, feed, half_closed, frames } = self;
        let lingered = async {
            half_closed.cancelled().await;
            loop {
                let since = Instant::now();
                sleep(HALF_CLOSE_LINGER).await;
                let is_silent = lock(&session.streams).last_data(id).is_none_or(|last| last < since);
                if is_silent && !session.is_catching_up() {
                    return;
                }
            }
        };
        tokio::select! {
            () = removed.cancelled() => {}
            () = feed.abandoned() => {}
            () = lingered => {}
        }
        lock(&session.streams).remove(id);
        drop(feed);
        let _ = frames.send(smux::close(id)).await;
        if Some(lock(&session.streams)).is_some_and(|streams| streams.len() == 0 && streams.is_stale()) {
            session.ended.cancel();
        }
    }
}

struct SmuxStream {
    id: u32,
    backlog: Backlog,
    frames: PollSender<Bytes>,
    half_closed: CancellationToken,
    uploaded: Arc<AtomicUsize>,
}

impl AsyncRead for SmuxStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.backlog).poll_read(cx, buf)
    }
}

impl AsyncWrite for SmuxStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        // A place in the queue must not stay reserved for a stream that will never use it.
        if let Err(error) = self.backlog.check_writable(cx) {
            self.frames.abort_send();
            return Poll::Ready(Err(error));
        }
        ready!(self.frames.poll_reserve(cx)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        let id = self.id;
        let length = buf.len().min(smux::MOST_DATA);
        self.frames.send_item(smux::data(id, &buf[..length])).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.uploaded.fetch_add(length, Ordering::Relaxed);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.half_closed.cancel();
        Poll::Ready(Ok(()))
    }
}
