//! Owns every Bastion session from before it is asked for until it is deleted, however its caller leaves.

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use kreach_cloud::azure::bastion::{Gateway, Session};
use kreach_input::Ui;
use kreach_net::{Backoff, Failure, FailureKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::keep_alive::KeepAlive;
use super::relay;

/// How long a connection waits for a session to end when the Bastion is full.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5);
const KEEP_DELETING_FOR: Duration = Duration::from_secs(600);

pub(super) struct Sessions {
    ui: Arc<dyn Ui>,
    warned: Once,
    room: OnceLock<(usize, Arc<Semaphore>)>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// What a link shares with its sessions.
pub(super) struct Shared {
    pub gateway: Gateway,
    pub keep_alive: KeepAlive,
    pub closed: CancellationToken,
}

impl Sessions {
    pub(super) fn new(ui: Arc<dyn Ui>) -> Arc<Self> {
        Arc::new(Self {
            ui,
            warned: Once::new(),
            room: Default::default(),
            tasks: Default::default(),
            closing: Default::default(),
        })
    }

    /// A Bastion is shared by a team, so kreach never asks for more than its `capacity`.
    pub(super) async fn reserve(&self, capacity: usize) -> Result<OwnedSemaphorePermit, Failure> {
        let (capacity, room) = self.room.get_or_init(|| (capacity, Arc::new(Semaphore::new(capacity))));
        timeout(WAIT_FOR_ROOM, room.clone().acquire_owned()).await.ok().and_then(Result::ok).ok_or_else(|| {
            Failure::rejected(format!("this Bastion carries at most {capacity} connections at once"))
                .with_hint("add instances to it, or follow it with an `ssh` hop, which needs only one")
        })
    }

    /// Safe to cancel: the session lives in a task of its own.
    pub(super) async fn open(
        self: &Arc<Self>,
        link: Arc<Shared>,
        room: OwnedSemaphorePermit,
    ) -> Result<relay::ClientEnd, Failure> {
        let (opened, outcome) = oneshot::channel();
        let sessions = self.clone();
        self.tasks.spawn(async move {
            if let Some(session) = carry(&link, opened).await {
                sessions.delete(&link.gateway, &session, room).await;
            }
        });
        outcome.await.unwrap_or_else(|_| Err(relay::closed()))
    }

    /// Goes on through an outage, and tries once more when kreach is about to exit.
    async fn delete(&self, gateway: &Gateway, session: &Session, room: OwnedSemaphorePermit) {
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
        let mut room = Some(room);
        loop {
            let is_last = self.closing.is_cancelled() || started.elapsed() > KEEP_DELETING_FOR;
            // A delete that is stuck in an outage must leave time for the last try before exit.
            let deleting = gateway.delete(session);
            let outcome = if is_last { Some(deleting.await) } else { self.closing.run_until_cancelled(deleting).await };
            let Some(outcome) = outcome else { continue };
            match outcome {
                Ok(()) => return,
                Err(failure) if is_last || failure.kind != FailureKind::Unreachable => {
                    return self.warned.call_once(|| self.ui.warn(&format!("{failure}; it is left for Azure to end")));
                }
                Err(_) => drop(room.take()),
            }
            self.closing.run_until_cancelled(backoff.wait()).await;
        }
    }

    /// Returns once every session is deleted. Their links must be closed already.
    pub(super) async fn end_all(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Opens a session and carries its bytes. Returns the session if one was created, whatever became of it.
async fn carry(link: &Shared, mut opened: oneshot::Sender<Result<relay::ClientEnd, Failure>>) -> Option<Session> {
    let Shared { gateway, keep_alive, closed } = link;
    let questions = keep_alive.listen();
    let (created, dialled) = tokio::join!(gateway.create(), closed.run_until_cancelled(gateway.dial()));
    let session = match created {
        Ok(session) => session,
        Err(failure) => {
            let _ = opened.send(Err(failure));
            return None;
        }
    };
    keep_alive.answered();
    let upgrading = async { gateway.open(&session, dialled.ok_or_else(relay::closed)??).await };
    let socket = tokio::select! {
        socket = upgrading => socket,
        () = closed.cancelled() => Err(relay::closed()),
        () = opened.closed() => Err(relay::closed()),
    };
    match socket {
        Ok(socket) => {
            let (near, far) = relay::pair();
            let _ = opened.send(Ok(near));
            closed.run_until_cancelled(far.run(socket, keep_alive, questions)).await;
        }
        Err(failure) => drop(opened.send(Err(failure))),
    }
    Some(session)
}
