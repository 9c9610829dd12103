//! Chooses a connection for each request, opens one at a time, and closes those that are dead or spare.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kreach_net::{Failure, Stream};
use kreach_os::lock;
use kreach_route::health::{State, TICK};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::connection::Connection;
use crate::heard;
use crate::lease::{Lease, Signals};
use crate::protocol::{self, Handshake, Protocol};

/// If a new connection takes longer than this, a request shares one with a download after all.
const SHARE_AFTER: Duration = Duration::from_millis(1500);
/// Also for a connection that cannot be pinged, since a NAT forgets it without telling anyone.
const CLOSE_SPARE_AFTER: Duration = Duration::from_secs(15);
/// The API server ends a connection that has been idle for 90 s. It is replaced for this long after the last request.
const KEEP_WARM_FOR: Duration = Duration::from_secs(15 * 60);
/// A server that ends connections sooner than this is not asked for more of them ahead of need.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);

/// The client certificate that a connection showed, if any. A request gets only a connection with its own key.
pub type Key = Option<Arc<str>>;

/// A stream on which TLS has been set up.
pub struct Opened {
    pub stream: Stream,
    pub protocol: Protocol,
}

/// Dropping it closes every connection.
pub struct Pool {
    shared: Arc<Shared>,
    opening: tokio::sync::Mutex<()>,
    _close_on_drop: DropGuard,
}

#[derive(Default)]
struct Shared {
    state: Mutex<Connections>,
    signals: Arc<Signals>,
    closing: CancellationToken,
}

#[derive(Default)]
struct Connections {
    /// The oldest first.
    open: Vec<(Key, Arc<Connection>)>,
    last_opened: Option<Instant>,
    last_request: Option<(Key, Instant)>,
}

impl Default for Pool {
    fn default() -> Self {
        let shared = Arc::<Shared>::default();
        Self { _close_on_drop: shared.closing.clone().drop_guard(), shared, opening: Default::default() }
    }
}

impl Pool {
    /// A place on a connection that is answering. `open` is run only if there is none, and for one caller at a time.
    pub async fn lease(
        &self,
        key: &Key,
        open: impl Future<Output = Result<Opened, Failure>>,
    ) -> Result<Lease, Failure> {
        lock(&self.shared.state).last_request = Some((key.clone(), Instant::now()));
        self.find_or_open(key, open).await
    }

    /// Returns when the next request would have to wait for a connection. Answer it with [`Pool::warm_up`].
    pub async fn spare_wanted(&self) {
        self.shared.signals.spare_wanted.notified().await;
    }

    /// Makes sure of a connection, without counting as a request.
    pub async fn warm_up(&self, key: &Key, open: impl Future<Output = Result<Opened, Failure>>) -> Result<(), Failure> {
        self.find_or_open(key, open).await.map(drop)
    }

    /// While the result is held, requests wait for the connection that its holder will [`add`](Pool::add).
    pub fn expect_connection(&self) -> impl Sized + Send + use<'_> {
        self.opening.try_lock().ok()
    }

    pub async fn add(&self, key: &Key, opened: Opened) -> Result<Lease, Failure> {
        let (stream, heard) = heard::listen_to(opened.stream);
        let Handshake { sender, driver, pings } = protocol::handshake(stream, opened.protocol).await?;
        let connection = Arc::new(Connection::new(sender, heard));
        let lease = Lease::new(connection.clone(), self.shared.signals.clone());
        let mut state = lock(&self.shared.state);
        state.open.push((key.clone(), connection.clone()));
        state.last_opened = Some(Instant::now());
        state.last_request.get_or_insert((key.clone(), Instant::now()));
        self.shared.signals.room.send_replace(());

        let shared = self.shared.clone();
        tokio::spawn(self.shared.closing.clone().run_until_cancelled_owned(async move {
            let opened = Instant::now();
            let ended_in_order = tokio::select! {
                in_order = driver => in_order,
                () = connection.send_pings(pings) => false,
                () = shared.keep_alive(&connection), if connection.can_be_pinged() => false,
                () = shared.until_spare(&connection) => false,
            };
            shared.remove(&connection, ended_in_order && opened.elapsed() > SHORTEST_LIFE);
        }));
        Ok(lease)
    }

    pub fn close(&self) {
        self.shared.closing.cancel();
    }

    async fn find_or_open(
        &self,
        key: &Key,
        open: impl Future<Output = Result<Opened, Failure>>,
    ) -> Result<Lease, Failure> {
        let opened = async {
            let _turn = self.opening.lock().await;
            match self.shared.find(key, false) {
                Some(lease) => Ok(lease),
                None => self.add(key, open.await?).await,
            }
        };
        tokio::select! {
            biased;
            lease = self.shared.next_place(key) => Ok(lease),
            lease = opened => lease,
        }
    }
}

impl Shared {
    /// The oldest with room, so that spares can be closed.
    fn find(&self, key: &Key, beside_a_download: bool) -> Option<Lease> {
        let state = lock(&self.state);
        let suits = |connection: &Connection| connection.has_room() && (beside_a_download || !connection.is_busy());
        let (_, found) = state.open.iter().find(|(its_key, connection)| its_key == key && suits(connection))?;
        Some(Lease::new(found.clone(), self.signals.clone()))
    }

    async fn next_place(&self, key: &Key) -> Lease {
        let mut room = self.signals.room.subscribe();
        let share_from = Instant::now() + SHARE_AFTER;
        loop {
            let may_share = Instant::now() >= share_from;
            if let Some(lease) = self.find(key, may_share) {
                return lease;
            }
            tokio::select! {
                _ = room.changed() => {}
                () = tokio::time::sleep_until(share_from), if !may_share => {}
            }
        }
    }

    async fn keep_alive(&self, connection: &Connection) {
        let network_works = |since| lock(&self.state).last_opened.is_some_and(|at| at > since);
        connection.keep_alive(network_works, || self.signals.room.send_replace(())).await;
    }

    async fn until_spare(&self, connection: &Arc<Connection>) {
        loop {
            sleep(TICK * 2).await;
            let Some(idle) = connection.idle_for() else { continue };
            if !connection.is_usable() || (idle > CLOSE_SPARE_AFTER && !self.is_kept_warm(connection)) {
                return;
            }
        }
    }

    /// Whether the next request is likely to take this connection.
    fn is_kept_warm(&self, connection: &Arc<Connection>) -> bool {
        let state = lock(&self.state);
        let Some((key, at)) = &state.last_request else { return false };
        let next = state.open.iter().find(|(its_key, other)| its_key == key && other.has_room() && !other.is_busy());
        let is_next = next.is_some_and(|(_, next)| Arc::ptr_eq(next, connection));
        is_next && connection.can_be_pinged() && at.elapsed() < KEEP_WARM_FOR
    }

    fn remove(&self, connection: &Arc<Connection>, may_replace: bool) {
        connection.state.send_replace(State::Down);
        let mut state = lock(&self.state);
        state.open.retain(|(_, other)| !Arc::ptr_eq(other, connection));
        let is_in_use = state.last_request.as_ref().is_some_and(|(_, at)| at.elapsed() < KEEP_WARM_FOR);
        if may_replace && is_in_use && connection.can_be_pinged() {
            self.signals.spare_wanted.notify_one();
        }
    }
}
