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

use super::Link;

/// A transfer has ended once nothing has been carried for this long.
const BULK_PAUSE: Duration = Duration::from_millis(300);
/// Less than any client takes between one connection's reply and its next connection.
const TOGETHER: Duration = Duration::from_millis(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Answering,
    /// A ping is overdue. The link gets no new streams, but those it has may yet recover.
    Quiet {
        last_heard: Instant,
    },
    Dead,
}

pub(super) struct Member {
    pub link: Arc<dyn Link>,
    /// The target that it was made for, and that a replacement is made for.
    pub target: Target,
    pub health: watch::Sender<Health>,
    /// Asks for a ping now.
    pub doubt: Notify,
    /// Its last stream has ended.
    pub emptied: Notify,
    /// When it was made, or last answered a ping.
    pub last_heard: Mutex<Instant>,
    streams: AtomicUsize,
    /// Those streams whose client has finished. They linger until the far end has too.
    closing: AtomicUsize,
    last_reserved: Mutex<Instant>,
    retired: AtomicBool,
    burst: Mutex<(Instant, usize)>,
}

impl Member {
    pub(super) fn new(link: Arc<dyn Link>, target: Target) -> Arc<Self> {
        let (health, burst) = (watch::Sender::new(Health::Answering), Mutex::new((Instant::now(), 0)));
        Arc::new(Self {
            link,
            target,
            health,
            doubt: Notify::new(),
            emptied: Notify::new(),
            last_heard: Mutex::new(Instant::now()),
            streams: AtomicUsize::new(0),
            closing: AtomicUsize::new(0),
            last_reserved: Mutex::new(Instant::now()),
            retired: AtomicBool::new(false),
            burst,
        })
    }

    pub(super) fn is_answering(&self) -> bool {
        *self.health.borrow() == Health::Answering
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
        let (last, bytes) = *lock(&self.burst);
        (bytes >= self.bulk_bytes() && last.elapsed() < BULK_PAUSE) || self.link.is_backed_up()
    }

    /// New streams go to the link where this is least.
    pub(super) fn load(&self) -> (bool, usize) {
        let in_use = self.streams().saturating_sub(self.closing.load(Ordering::Relaxed));
        (self.is_busy(), if self.link.spread().is_some() { in_use } else { 0 })
    }

    pub(super) fn has_just_taken_a_stream(&self) -> bool {
        self.streams() > 0 && lock(&self.last_reserved).elapsed() < TOGETHER
    }

    fn bulk_bytes(&self) -> usize {
        self.link.spread().map_or(usize::MAX, |spread| spread.bulk_bytes)
    }

    /// Counts a stream from before it opens, so that the link is not retired under it.
    pub(super) fn reserve(self: &Arc<Self>) -> Reservation {
        self.streams.fetch_add(1, Ordering::Relaxed);
        *lock(&self.last_reserved) = Instant::now();
        Reservation(self.clone())
    }

    fn carried(&self, bytes: usize) {
        let mut burst = lock(&self.burst);
        let before = if burst.0.elapsed() < BULK_PAUSE { burst.1 } else { 0 };
        *burst = (Instant::now(), before.saturating_add(bytes));
        if before < self.bulk_bytes() && burst.1 >= self.bulk_bytes() {
            // Wakes the watcher, which may bring up a spare link.
            self.doubt.notify_one();
        }
    }
}

pub(super) struct Reservation(Arc<Member>);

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
