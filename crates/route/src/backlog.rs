//! Holds what a link has received for one stream until its client reads it.
//!
//! Neither russh nor SSM can slow one stream alone: to stop reading for one client is to stop for all. So a link
//! always hands its data on at once, first to bounded memory and then to a [`Spill`], and waits only when both are full.
//! While no other stream needs the link, a spill is filled slowly, which leaves the thread and the disk to other links.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};
use kreach_net::Failure;
use kreach_os::lock;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::spill::Spill;

const STREAM_MEMORY: usize = 1 << 20;
const TOTAL_MEMORY: usize = 8 << 20;
/// What a chunk costs beyond its bytes, so that tiny ones are bounded too.
const CHUNK_OVERHEAD: usize = 128;
/// A client that is only a little behind catches up in this time, which spares the disk.
const CATCH_UP: Duration = Duration::from_millis(2);
/// A spill that holds up no other stream takes this many bytes and then pauses: 8 MB/s. It does not stop, because the
/// far end's keep-alives are queued behind the data and must still be answered.
const SPILL_STEP: usize = 64 << 10;
const SPILL_PAUSE: Duration = Duration::from_millis(8);
/// Past this a link may soon have to wait, so new streams should use another.
const CONGESTED_SPILL: u64 = 256 << 20;

static MEMORY_USED: AtomicUsize = AtomicUsize::new(0);

/// How far behind the clients of one link are.
#[derive(Default)]
pub struct Pressure {
    streams: AtomicUsize,
    spilling: AtomicUsize,
    far_behind: AtomicUsize,
    waiting: AtomicUsize,
}

impl Pressure {
    pub fn is_spilling(&self) -> bool {
        self.spilling.load(Ordering::Relaxed) > 0
    }

    fn has_prompt_reader(&self) -> bool {
        self.streams.load(Ordering::Relaxed) > self.spilling.load(Ordering::Relaxed)
    }

    pub fn is_congested(&self) -> bool {
        self.far_behind.load(Ordering::Relaxed) > 0 || self.is_paused()
    }

    /// A paused link reads nothing, so its silence says nothing about the far end.
    pub fn is_paused(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

pub fn channel(pressure: &Arc<Pressure>) -> (Feed, Backlog) {
    pressure.streams.fetch_add(1, Ordering::Relaxed);
    let shared = Arc::new(Shared { state: Mutex::default(), read: Notify::new(), pressure: pressure.clone() });
    (Feed(shared.clone()), Backlog(shared))
}

struct Shared {
    state: Mutex<State>,
    read: Notify,
    pressure: Arc<Pressure>,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Bytes>,
    memory: usize,
    /// Holds what came after `chunks`.
    spill: Option<Spill>,
    spilled_since_pause: usize,
    /// These two are as the link's [`Pressure`] last counted them.
    spilling: bool,
    far_behind: bool,
    end: Option<Result<(), Failure>>,
    feed_gone: bool,
    reader_gone: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl State {
    fn has_room(&self) -> bool {
        let within = self.memory < STREAM_MEMORY && MEMORY_USED.load(Ordering::Relaxed) < TOTAL_MEMORY;
        self.spill.is_none() && (self.chunks.is_empty() || within)
    }

    fn keep(&mut self, chunk: Bytes) {
        self.memory += chunk.len() + CHUNK_OVERHEAD;
        MEMORY_USED.fetch_add(chunk.len() + CHUNK_OVERHEAD, Ordering::Relaxed);
        self.chunks.push_back(chunk);
    }

    fn release(&mut self, bytes: usize) {
        self.memory -= bytes;
        MEMORY_USED.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn spill(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.spilled_since_pause += chunk.len();
        if let Some(spill) = &mut self.spill {
            return spill.push(chunk);
        }
        let mut spill = Spill::new()?;
        spill.push(chunk)?;
        self.spill = Some(spill);
        Ok(())
    }

    fn report(&mut self, pressure: &Pressure) {
        let far_behind = self.spill.as_ref().is_some_and(|spill| spill.file_size() > CONGESTED_SPILL);
        recount(&pressure.far_behind, &mut self.far_behind, far_behind);
        recount(&pressure.spilling, &mut self.spilling, self.spill.is_some());
    }

    fn take_pause(&mut self) -> bool {
        let is_due = self.spilled_since_pause >= SPILL_STEP;
        self.spilled_since_pause %= SPILL_STEP;
        is_due
    }
}

fn recount(count: &AtomicUsize, was_counted: &mut bool, counts: bool) {
    match (std::mem::replace(was_counted, counts), counts) {
        (false, true) => drop(count.fetch_add(1, Ordering::Relaxed)),
        (true, false) => drop(count.fetch_sub(1, Ordering::Relaxed)),
        _ => {}
    }
}

/// The link's end. Dropping it without [`Feed::finish`] breaks the stream, so a loss never looks like a clean end.
pub struct Feed(Arc<Shared>);

impl Feed {
    pub async fn push(&self, chunk: Bytes) {
        let just_full = {
            let state = lock(&self.0.state);
            state.spill.is_none() && !state.has_room()
        };
        if just_full {
            let _ = timeout(CATCH_UP, self.until(State::has_room)).await;
        }
        if !self.try_push(&chunk) {
            let _waiting = Waiting::on(&self.0.pressure);
            while !self.try_push(&chunk) {
                self.until(State::has_room).await;
            }
        }
        if !lock(&self.0.state).take_pause() {
            return;
        }
        if self.0.pressure.has_prompt_reader() {
            tokio::task::yield_now().await;
        } else {
            let _ = timeout(SPILL_PAUSE, self.until(State::has_room)).await;
        }
    }

    fn try_push(&self, chunk: &Bytes) -> bool {
        let mut state = lock(&self.0.state);
        if state.reader_gone || chunk.is_empty() {
            return true;
        }
        if state.has_room() {
            state.keep(chunk.clone());
        } else if state.spill(chunk).is_err() {
            return false;
        }
        state.report(&self.0.pressure);
        state.reader.take().into_iter().for_each(Waker::wake);
        true
    }

    /// Ends the stream after what was pushed. Only the first ending counts.
    pub fn finish(&self, end: Result<(), Failure>) {
        let mut state = lock(&self.0.state);
        state.end.get_or_insert(end);
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Returns once the client's end has been dropped.
    pub async fn abandoned(&self) {
        self.until(|_| false).await;
    }

    async fn until(&self, ready: impl Fn(&State) -> bool) {
        loop {
            let read = self.0.read.notified();
            if Some(lock(&self.0.state)).is_some_and(|state| state.reader_gone || ready(&state)) {
                return;
            }
            read.await;
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.finish(Err(Failure::unreachable("the link was lost")));
        let mut state = lock(&self.0.state);
        state.feed_gone = true;
        state.writer.take().into_iter().for_each(Waker::wake);
    }
}

struct Waiting<'a>(&'a Pressure);

impl<'a> Waiting<'a> {
    fn on(pressure: &'a Pressure) -> Self {
        pressure.waiting.fetch_add(1, Ordering::Relaxed);
        Self(pressure)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The client's end.
pub struct Backlog(Arc<Shared>);

impl Backlog {
    /// For the stream's writing half: fails once the link has let go of the stream, and wakes the caller then.
    pub fn check_writable(&self, cx: &Context<'_>) -> io::Result<()> {
        let mut state = lock(&self.0.state);
        if state.feed_gone {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        state.writer = Some(cx.waker().clone());
        Ok(())
    }
}

impl AsyncRead for Backlog {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *lock(&self.0.state);
        if let Some(spill) = state.spill.as_mut().filter(|_| state.chunks.is_empty()) {
            let chunk = spill.pop()?;
            state.spill.take_if(|spill| spill.is_empty());
            state.keep(chunk);
            state.report(&self.0.pressure);
        }
        if state.chunks.is_empty() {
            state.reader = Some(cx.waker().clone());
            let broken = |failure| io::Error::new(io::ErrorKind::ConnectionReset, failure);
            return state.end.clone().map_or(Poll::Pending, |end| Poll::Ready(end.map_err(broken)));
        }
        while let Some(chunk) = state.chunks.front_mut().filter(|_| buf.remaining() > 0) {
            let length = chunk.len().min(buf.remaining());
            buf.put_slice(&chunk[..length]);
            chunk.advance(length);
            let finished = chunk.is_empty() && state.chunks.pop_front().is_some();
            state.release(length + if finished { CHUNK_OVERHEAD } else { 0 });
        }
        self.0.read.notify_waiters();
        Poll::Ready(Ok(()))
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        let state = &mut *lock(&self.0.state);
        state.release(state.memory);
        state.chunks = VecDeque::new();
        state.spill = None;
        state.reader_gone = true;
        self.0.pressure.streams.fetch_sub(1, Ordering::Relaxed);
        state.report(&self.0.pressure);
        self.0.read.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn bytes_come_out_in_order_however_far_the_reader_lags() {
        let mut random = fastrand::Rng::with_seed(3);
        let (feed, mut backlog) = channel(&Arc::default());
        let mut sent = Vec::new();
        let mut received = Vec::new();
        let mut spilled = false;
        for _ in 0..6 {
            for _ in 0..random.usize(1..200) {
                let mut chunk = vec![0; random.usize(..32_768)];
                random.fill(&mut chunk);
                sent.extend_from_slice(&chunk);
                feed.push(chunk.into()).await;
            }
            spilled |= lock(&feed.0.state).spill.is_some();
            assert!(lock(&feed.0.state).memory < STREAM_MEMORY + 40_000);
            let mut part = vec![0; random.usize(..=sent.len() - received.len())];
            backlog.read_exact(&mut part).await.unwrap();
            received.extend(part);
        }
        feed.finish(Ok(()));
        backlog.read_to_end(&mut received).await.unwrap();
        assert!(spilled && received == sent);
    }

    #[tokio::test]
    async fn a_lost_link_gives_what_arrived_and_then_an_error() {
        let (feed, mut backlog) = channel(&Arc::default());
        feed.push("half".into()).await;
        drop(feed);
        let mut received = Vec::new();
        assert_eq!(backlog.read_to_end(&mut received).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(received, b"half");
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_download_is_slowed_unless_another_stream_shares_its_link() {
        let pressure = Arc::default();
        let (feed, _stalled) = channel(&pressure);
        let time_for_4_mib = async || {
            let started = tokio::time::Instant::now();
            for _ in 0..128 {
                feed.push(vec![0; 32 << 10].into()).await;
            }
            started.elapsed()
        };
        time_for_4_mib().await;
        assert!(pressure.is_spilling() && !pressure.is_paused());
        assert!(time_for_4_mib().await >= Duration::from_millis(500));
        let neighbour = channel(&pressure);
        assert_eq!(time_for_4_mib().await, Duration::ZERO);
        drop(neighbour);
        assert!(time_for_4_mib().await >= Duration::from_millis(500));
    }
}
