//! Carries one stream over one IAP session, on as many sockets as that takes. Only the target's own close reaches the
//! reader as a clean end.

use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kreach_google::iap::frame::{Frame, MAX_DATA_BYTES};
use kreach_google::iap::{Door, Ending, damaged};
use kreach_net::websocket::{Message, WebSocket};
use kreach_net::{Backoff, Failure, Stream};
use kreach_os::lock;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_tungstenite::tungstenite::Error as SocketError;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_util::io::StreamReader;

use super::ledger::Ledger;
use crate::health::limits::{IAP_RESUME_FOR, IAP_SOCKET_SILENCE};

/// With this many waiting for the client, the socket is no longer read.
const QUEUED_FRAMES: usize = 32;
/// Unless the client is waiting for an acknowledgement, which may lie behind this many. SSH's windows keep it far lower.
const MOST_QUEUED_FRAMES: usize = 4096;
const TICK: Duration = Duration::from_secs(1);
/// A socket that has been quiet for this long is pinged.
const PING_AFTER: Duration = Duration::from_secs(2);
/// IAP has no half-close. Once the client has finished, the target is heard out until it pauses this long.
const LINGER: Duration = Duration::from_secs(2);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

enum Piece {
    Data(Bytes),
    End(Result<(), Failure>),
}

/// `cut` makes the session give up its socket, and resume on another.
pub(super) fn start(door: Door, socket: WebSocket, id: String, cut: Arc<Notify>) -> (Stream, impl Future<Output = ()>) {
    let (writer, from_client) = tokio::io::duplex(4 * MAX_DATA_BYTES);
    let (to_client, pieces) = mpsc::channel(MOST_QUEUED_FRAMES);
    let may_read = Arc::new(Notify::new());
    let pieces = stream::try_unfold(pieces, async |mut pieces| match pieces.recv().await {
        Some(Piece::Data(data)) => Ok(Some((data, pieces))),
        Some(Piece::End(ending)) => ending.map(|()| None).map_err(io::Error::other),
        None => Err(io::Error::other(closed())),
    });
    let on_taken = may_read.clone();
    let pieces = pieces.inspect(move |_| on_taken.notify_one());
    let session = Session {
        may_read,
        door,
        id,
        to_client,
        cut,
        ledger: Mutex::default(),
        work: Notify::new(),
        is_heard: AtomicBool::new(false),
        wants_ping: AtomicBool::new(false),
        is_flushing: AtomicBool::new(false),
    };
    (Box::new(tokio::io::join(StreamReader::new(Box::pin(pieces)), writer)), session.run(socket, from_client))
}

fn closed() -> Failure {
    Failure::unreachable("the IAP tunnel was closed")
}

struct Session {
    door: Door,
    id: String,
    to_client: mpsc::Sender<Piece>,
    cut: Arc<Notify>,
    ledger: Mutex<Ledger>,
    /// There is something to send.
    work: Notify,
    /// The client may no longer be behind.
    may_read: Arc<Notify>,
    /// Since the last tick.
    is_heard: AtomicBool,
    wants_ping: AtomicBool,
    /// It stays set if the socket takes nothing, or has broken.
    is_flushing: AtomicBool,
}

impl Session {
    async fn run(self, mut socket: WebSocket, mut from_client: DuplexStream) {
        let outcome = loop {
            let (mut sink, mut source) = socket.split();
            let ending = tokio::select! {
                ending = self.receive(&mut source) => ending,
                ending = self.send(&mut sink, &mut from_client) => ending,
                () = self.until_silent() => Ending::Interrupted(Failure::unreachable("IAP has stopped answering")),
                () = self.cut.notified() => Ending::Interrupted(closed()),
            };
            let outcome = match ending {
                Ending::Finished => Ok(()),
                Ending::Failed(failure) => Err(failure),
                Ending::Interrupted(failure) => {
                    tracing::debug!("resuming the IAP tunnel: {failure}");
                    drop((sink, source));
                    socket = match self.resume().await {
                        Ok(socket) => socket,
                        Err(failure) => break Err(failure),
                    };
                    continue;
                }
            };
            let goodbye = Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }));
            let _ = timeout(GOODBYE_TIMEOUT, sink.send(goodbye)).await;
            break outcome;
        };
        drop(from_client);
        let _ = self.to_client.send(Piece::End(outcome)).await;
    }

    async fn resume(&self) -> Result<WebSocket, Failure> {
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            let received = lock(&self.ledger).received;
            let attempt = tokio::select! {
                attempt = self.door.resume(&self.id, received) => attempt,
                () = self.to_client.closed() => return Err(closed()),
            };
            match attempt {
                Ok((socket, delivered)) => return lock(&self.ledger).resume(delivered).map(|()| socket),
                Err(Ending::Interrupted(_)) if started.elapsed() < IAP_RESUME_FOR => backoff.wait().await,
                Err(Ending::Interrupted(failure) | Ending::Failed(failure)) => return Err(failure),
                Err(Ending::Finished) => return Err(closed()),
            }
        }
    }

    /// May be cancelled: a frame is counted and handed on in one step.
    async fn receive(&self, socket: &mut SplitStream<WebSocket>) -> Ending {
        loop {
            while self.is_client_behind() {
                tokio::select! {
                    () = self.may_read.notified() => {}
                    () = self.to_client.closed() => {}
                }
            }
            // A client that has gone is noticed by the other direction, once its last bytes are out.
            let place = self.to_client.reserve().await;
            let message = match socket.next().await {
                Some(Ok(Message::Close(close))) => return self.door.closed(close.map(|it| it.code.into())).await,
                Some(Ok(message)) => message,
                _ => return Ending::Interrupted(Failure::unreachable("the connection to IAP broke")),
            };
            self.is_heard.store(true, Ordering::Relaxed);
            let Message::Binary(message) = message else { continue };
            let mut ledger = lock(&self.ledger);
            match Frame::decode(message) {
                Some(Frame::Data(data)) => {
                    ledger.received += data.len() as u64;
                    place.into_iter().for_each(|place| place.send(Piece::Data(data.clone())));
                    if ledger.owes_an_ack() {
                        self.work.notify_one();
                    }
                }
                Some(Frame::Ack(total)) => match ledger.acknowledge(total) {
                    Ok(()) => self.work.notify_one(),
                    Err(failure) => return Ending::Failed(failure),
                },
                Some(Frame::Unknown) => {}
                _ => return Ending::Failed(damaged()),
            }
        }
    }

    /// Returns when the client has finished. May be cancelled: what has been read from it is in the ledger.
    async fn send(&self, socket: &mut SplitSink<WebSocket, Message>, client: &mut DuplexStream) -> Ending {
        let mut buffer = vec![0; 4 * MAX_DATA_BYTES];
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_idle = false;
        // When the client finished or the target last sent anything after that, and how much had come by then.
        let mut lingering: Option<(Instant, u64)> = None;
        loop {
            self.is_flushing.store(true, Ordering::Relaxed);
            self.may_read.notify_one();
            if self.flush(socket, std::mem::take(&mut is_idle)).await.is_err() {
                // Reading tells how the socket ended.
                return pending().await;
            }
            self.is_flushing.store(false, Ordering::Relaxed);
            let (room, received, is_settled) = {
                let ledger = lock(&self.ledger);
                (ledger.room().min(buffer.len()), ledger.received, ledger.is_settled())
            };
            if let Some((since, before)) = &mut lingering {
                if std::mem::replace(before, received) != received || self.is_client_behind() {
                    *since = Instant::now();
                }
                let has_left = self.to_client.is_closed();
                if (has_left && is_settled) || (since.elapsed() > LINGER && (has_left || is_settled)) {
                    return Ending::Failed(closed());
                }
            }
            tokio::select! {
                read = client.read(&mut buffer[..room]), if room > 0 && lingering.is_none() => match read {
                    Ok(length @ 1..) => lock(&self.ledger).keep(&buffer[..length]),
                    _ => lingering = Some((Instant::now(), received)),
                },
                () = self.work.notified() => {}
                _ = ticks.tick() => is_idle = true,
            }
        }
    }

    async fn flush(&self, socket: &mut SplitSink<WebSocket, Message>, is_idle: bool) -> Result<(), SocketError> {
        if self.wants_ping.swap(false, Ordering::Relaxed) {
            socket.feed(Message::Ping(Bytes::new())).await?;
        }
        let next_frame = || lock(&self.ledger).next_frame(is_idle);
        while let Some(frame) = next_frame() {
            socket.feed(Message::Binary(frame)).await?;
        }
        socket.flush().await
    }

    /// The socket is then not being read, so its silence means nothing. A client that cannot write may not read either,
    /// so the socket is then read on, for the acknowledgement or the ending that frees it.
    fn is_client_behind(&self) -> bool {
        let queued = MOST_QUEUED_FRAMES - self.to_client.capacity();
        let can_write = lock(&self.ledger).room() > 0 && !self.is_flushing.load(Ordering::Relaxed);
        queued >= QUEUED_FRAMES && can_write && !self.to_client.is_closed()
    }

    /// Counted in ticks, so that kreach's own suspension is not taken for IAP's silence.
    async fn until_silent(&self) {
        let mut silence = Duration::ZERO;
        while silence < IAP_SOCKET_SILENCE {
            sleep(TICK).await;
            let is_excused = self.is_heard.swap(false, Ordering::Relaxed) || self.is_client_behind();
            silence = if is_excused { Duration::ZERO } else { silence + TICK };
            if silence == PING_AFTER {
                self.wants_ping.store(true, Ordering::Relaxed);
                self.work.notify_one();
            }
        }
    }
}
