//! One link in a hop's pool, with what has been observed of it.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use kreach_net::{Stream, Target};
use kreach_os::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Attempt;
use crate::Link;
use crate::health::State;

/// A transfer has ended once nothing has been carried for this long.
const BULK_PAUSE: Duration = Duration::from_millis(300);
/// Streams that open within this time are a burst. A client that waits for a reply before its next one takes longer.
const TOGETHER: Duration = Duration::from_millis(30);

pub(super) struct PooledLink {
    pub link: Arc<dyn Link>,
    /// The target that it was made for, and that a replacement is made for.
    pub target: Target,
    /// A suspect link gets no new streams, but those that it has may yet recover.
    pub state: watch::Sender<State>,
    /// Asks for a ping now.
    pub doubt: Notify,
    /// Its last stream has ended.
    pub emptied: Notify,
    /// When it was made, or last answered a ping.
    pub last_heard: Mutex<Instant>,
    /// The last attempt to make a spare beside it.
    pub last_spare: Mutex<Option<Attempt>>,
    streams: AtomicUsize,
    /// Those streams whose client has finished. They linger until the far end has too.
    closing: AtomicUsize,
    last_reserved: Mutex<Instant>,
    retired: AtomicBool,
    transfer: Mutex<Transfer>,
}

/// What has been carried since the last pause.
struct Transfer {
    last_carried: Instant,
    bytes: usize,
}

impl PooledLink {
    pub(super) fn new(link: Arc<dyn Link>, target: Target) -> Arc<Self> {
        Arc::new(Self {
            link,
            target,
            state: watch::Sender::new(State::Up),
            doubt: Notify::new(),
            emptied: Notify::new(),
            last_heard: Mutex::new(Instant::now()),
            last_spare: Mutex::default(),
            streams: AtomicUsize::new(0),
            closing: AtomicUsize::new(0),
            last_reserved: Mutex::new(Instant::now()),
            retired: AtomicBool::new(false),
            transfer: Mutex::new(Transfer { last_carried: Instant::now(), bytes: 0 }),
        })
    }

    pub(super) fn is_answering(&self) -> bool {
        *self.state.borrow() == State::Up
    }

    pub(super) fn serves(&self, target: &Target) -> bool {
        self.is_answering() && !self.retired.load(Ordering::Relaxed) && self.link.accepts(target)
    }

    /// It gets no new streams, and keeps those that it has.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    pub(super) fn streams(&self) -> usize {
        self.streams.load(Ordering::Relaxed)
    }

    pub(super) fn is_busy(&self) -> bool {
        let transfer = lock(&self.transfer);
        (transfer.bytes >= self.bulk_bytes() && transfer.last_carried.elapsed() < BULK_PAUSE)
            || self.link.is_backed_up()
    }

    /// New streams go to the link where this is least.
    pub(super) fn load(&self) -> (bool, usize) {
        let in_use = self.streams().saturating_sub(self.closing.load(Ordering::Relaxed));
        (self.is_busy(), if self.link.sizing().is_some() { in_use } else { 0 })
    }

    pub(super) fn has_just_taken_a_stream(&self) -> bool {
        self.streams() > 0 && lock(&self.last_reserved).elapsed() < TOGETHER
    }

    fn bulk_bytes(&self) -> usize {
        self.link.sizing().map_or(usize::MAX, |sizing| sizing.bulk_bytes)
    }

    /// Counts a stream from before it opens, so that the link is not retired under it.
    pub(super) fn reserve(self: &Arc<Self>) -> Reservation {
        self.streams.fetch_add(1, Ordering::Relaxed);
        *lock(&self.last_reserved) = Instant::now();
        Reservation(self.clone())
    }

    fn carried(&self, bytes: usize) {
        let mut transfer = lock(&self.transfer);
        let before = if transfer.last_carried.elapsed() < BULK_PAUSE { transfer.bytes } else { 0 };
        *transfer = Transfer { last_carried: Instant::now(), bytes: before.saturating_add(bytes) };
        if before < self.bulk_bytes() && transfer.bytes >= self.bulk_bytes() {
            // Wakes the watcher, which may bring up a spare link.
            self.doubt.notify_one();
        }
    }
}

pub(super) struct Reservation(Arc<PooledLink>);

impl Reservation {
    pub(super) fn hold(self, stream: Stream) -> Stream {
        Box::new(Counted { stream, reservation: self, is_closing: false })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.0.streams.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.0.emptied.notify_waiters();
        }
    }
}

struct Counted {
    stream: Stream,
    reservation: Reservation,
    is_closing: bool,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.reservation.0.closing.fetch_sub(usize::from(self.is_closing), Ordering::Relaxed);
    }
}

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        Pin::new(&mut self.stream)
            .poll_read(cx, buf)
            .map_ok(|()| self.reservation.0.carried(buf.filled().len() - before))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf).map_ok(|written| {
            self.reservation.0.carried(written);
            written
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_closing, true) {
            self.reservation.0.closing.fetch_add(1, Ordering::Relaxed);
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
