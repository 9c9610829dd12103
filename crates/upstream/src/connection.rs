//! One connection, with what has been observed of it.

use std::future::pending;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use h2::{Ping, PingPong};
use kreach_os::lock;
use kreach_route::health::limits::{PING_WHILE_IDLE, PING_WHILE_WATCHING};
use kreach_route::health::{Health, Limits, State, TICK};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::protocol::Sender;

/// A download has ended, or its client has stopped reading, once nothing of it has come for this long.
const DOWNLOAD_PAUSE: Duration = Duration::from_millis(300);

pub(crate) struct Connection {
    pub sender: Sender,
    /// A suspect connection gets no new requests, but those that it has may yet be answered.
    pub state: watch::Sender<State>,
    pub heard: watch::Receiver<SystemTime>,
    pub usage: Mutex<Usage>,
    /// Asks for a ping now.
    pub doubt: Notify,
    ping_wanted: Notify,
    round_trip: Mutex<Duration>,
}

pub(crate) struct Usage {
    pub requests: usize,
    pub last_released: Instant,
    pub downloads: usize,
    pub last_downloaded: Instant,
    /// It gets no new requests, and keeps those that it has.
    pub is_retired: bool,
}

impl Connection {
    pub(crate) fn new(sender: Sender, heard: watch::Receiver<SystemTime>) -> Self {
        let now = Instant::now();
        let usage = Usage { requests: 0, last_released: now, downloads: 0, last_downloaded: now, is_retired: false };
        Self {
            sender,
            state: watch::Sender::new(State::Up),
            heard,
            usage: usage.into(),
            doubt: Notify::new(),
            ping_wanted: Notify::new(),
            round_trip: Mutex::default(),
        }
    }

    pub(crate) fn can_be_pinged(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(crate) fn is_usable(&self) -> bool {
        *self.state.borrow() == State::Up && !lock(&self.usage).is_retired
    }

    pub(crate) fn has_room(&self) -> bool {
        self.is_usable() && lock(&self.usage).requests < self.sender.capacity()
    }

    /// Whether a small reply would queue behind a download.
    pub(crate) fn is_busy(&self) -> bool {
        let usage = lock(&self.usage);
        usage.downloads > 0 && usage.last_downloaded.elapsed() < DOWNLOAD_PAUSE
    }

    /// `None` while it has a request.
    pub(crate) fn idle_for(&self) -> Option<Duration> {
        let usage = lock(&self.usage);
        (usage.requests == 0).then(|| usage.last_released.elapsed())
    }

    /// If the clock has been set back, nothing is known, and that counts as a long silence.
    pub(crate) fn silence(&self) -> Duration {
        self.heard.borrow().elapsed().unwrap_or(Duration::MAX)
    }

    /// Returns when the next bytes come, counting from this call and not from the first poll.
    pub(crate) fn next_heard(&self) -> impl Future<Output = ()> + use<> {
        let mut heard = self.heard.clone();
        heard.mark_unchanged();
        async move {
            if heard.changed().await.is_err() {
                pending().await
            }
        }
    }

    /// h2 allows one ping at a time, so each is seen through here even if other bytes have answered it.
    pub(crate) async fn send_pings(&self, pings: Option<PingPong>) {
        if let Some(mut pings) = pings {
            loop {
                self.ping_wanted.notified().await;
                let asked = Instant::now();
                if pings.ping(Ping::opaque()).await.is_err() {
                    break;
                }
                let mut round_trip = lock(&self.round_trip);
                // A ping that spans an outage says nothing about the round trip.
                *round_trip = (*round_trip + asked.elapsed().min(Limits::link(*round_trip).suspect_after())) / 2;
            }
        }
        pending().await
    }

    /// Returns when the connection should be closed. `network_works` says whether any other has been made since a
    /// time, and `recovered` is called when a suspect connection answers again.
    pub(crate) async fn keep_alive(&self, network_works: impl Fn(Instant) -> bool, recovered: impl Fn()) {
        loop {
            let doubted = timeout(TICK, self.doubt.notified()).await.is_ok();
            let interval = if self.idle_for().is_some() { PING_WHILE_IDLE } else { PING_WHILE_WATCHING };
            if !doubted && self.silence() < interval {
                continue;
            }
            let mut answer = std::pin::pin!(self.next_heard());
            self.ping_wanted.notify_one();
            let mut health = Health::new(Limits::link(*lock(&self.round_trip)));
            if health.before(State::Suspect, &mut answer).await.is_some() {
                continue;
            }
            tracing::debug!("a connection to the API server has gone quiet");
            self.state.send_replace(State::Suspect);
            let went_quiet = Instant::now();
            loop {
                tokio::select! {
                    biased;
                    () = &mut answer => break,
                    state = health.tick() => if state == State::Down || self.idle_for().is_some() {
                        return;
                    },
                }
                if network_works(went_quiet) {
                    health.network_works();
                }
            }
            self.state.send_replace(State::Up);
            recovered();
        }
    }
}
