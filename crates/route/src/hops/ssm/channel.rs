//! Drives one session's data channel for its whole life. Counters and streams carry on across sockets, so an open
//! stream survives a resume byte for byte.

use std::future::pending;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kreach_net::websocket::{Message, WebSocket};
use kreach_net::{Failure, FailureKind, Target};
use kreach_os::lock;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::handshake::Request;
use super::lag::Lag;
use super::message::{self, Incoming, Sequenced, Stamp};
use super::reliable::{Inbox, Outbox};
use super::smux::{self, Event, Parser};
use super::socket::Sockets;
use super::streams::Streams;
use crate::backlog::Pressure;

/// The agent takes more, but whether the gateway does is not known.
const MOST_PAYLOAD: usize = 1024;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_HELD_UP: Duration = Duration::from_secs(300);
/// A socket that leaves a ping unanswered for this long is given up, which costs nothing but a resume.
const PONG_TIMEOUT: Duration = Duration::from_secs(2);
const AGENT_SILENCE: Duration = Duration::from_secs(3);
/// smux's buffer, which all streams share. Once targets have left this much unread, the agent stops acknowledging.
const AGENT_BUFFER_BYTES: usize = 4 << 20;
/// An upload is under way if this much is unacknowledged.
const UPLOADING_BYTES: usize = 8 << 10;
/// The gateway does not always end a pause that it began.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(200);

/// What the link and the channel's task share.
pub(super) struct Session {
    pub target: Target,
    pub streams: Mutex<Streams>,
    pub pressure: Arc<Pressure>,
    pub established: CancellationToken,
    /// Cancelled to end the session, and when it has ended.
    pub ended: CancellationToken,
    pub failure: OnceLock<Failure>,
    /// Gives up the socket, so that the session is resumed on another.
    pub socket_unwanted: Notify,
    state: Mutex<State>,
    /// There is something to write.
    work: Notify,
    heard: Notify,
}

struct State {
    outbox: Outbox,
    lag: Lag,
    /// Acknowledgements and the like, which go first and are not paced.
    urgent: Vec<Message>,
    ping_sent: Option<Instant>,
    agent_heard: Instant,
    paused_until: Instant,
    always_keep_alive: bool,
}

impl Session {
    pub(super) fn new(target: Target) -> Self {
        let now = Instant::now();
        let state = State {
            outbox: Outbox::new(now),
            lag: Lag::new(now),
            urgent: Vec::new(),
            ping_sent: None,
            agent_heard: now,
            paused_until: now,
            always_keep_alive: false,
        };
        Self {
            target,
            streams: Default::default(),
            pressure: Default::default(),
            established: Default::default(),
            ended: Default::default(),
            failure: Default::default(),
            socket_unwanted: Default::default(),
            state: Mutex::new(state),
            work: Default::default(),
            heard: Default::default(),
        }
    }

    /// The gateway answers pings for an agent that has gone, so the agent must be keeping up with its acknowledgements too.
    pub(super) async fn ping(&self) {
        while !self.pressure.is_paused() {
            let heard = self.heard.notified();
            self.queue(|state| {
                if state.ping_sent.is_none() {
                    state.ping_sent = Some(Instant::now());
                    state.urgent.push(Message::Ping(Bytes::from_static(b"keepalive")));
                }
            });
            if timeout(Duration::from_millis(200), heard).await.is_ok() {
                if self.agent_silence() <= AGENT_SILENCE || self.is_held_up_by_a_target() {
                    return;
                }
                sleep(Duration::from_millis(500)).await;
            }
        }
    }

    /// Whether a new stream would have to wait behind a loss or an upload.
    pub(super) fn is_clogged(&self) -> bool {
        self.agent_silence() > AGENT_SILENCE || lock(&self.state).lag.is_behind(Instant::now())
    }

    /// Whether anything sent to or by a target may still be on its way.
    pub(super) fn is_catching_up(&self) -> bool {
        let state = lock(&self.state);
        state.lag.is_repairing(Instant::now()) || state.outbox.unacknowledged_bytes() >= UPLOADING_BYTES
    }

    /// For how long the agent has owed an acknowledgement and sent none.
    fn agent_silence(&self) -> Duration {
        let state = lock(&self.state);
        state.outbox.waiting_since().map_or(Duration::ZERO, |since| since.max(state.agent_heard).elapsed())
    }

    /// Whether the agent's silence is explained by a target that has stopped reading an upload.
    fn is_held_up_by_a_target(&self) -> bool {
        let may_be_full = lock(&self.streams).uploaded() >= AGENT_BUFFER_BYTES;
        let is_uploading = lock(&self.state).outbox.unacknowledged_bytes() >= UPLOADING_BYTES;
        may_be_full && is_uploading && self.agent_silence() < LONGEST_HELD_UP
    }

    fn queue(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.work.notify_one();
    }
}

/// `frames` are smux frames to send. Dropping `sockets` at the end terminates the session.
pub(super) async fn run(session: Arc<Session>, mut sockets: Sockets, socket: WebSocket, frames: mpsc::Receiver<Bytes>) {
    let mut reader = Reader { session: &session, inbox: Inbox::default(), parser: Parser::default() };
    let mut writer = Writer { session: &session, frames, unsent: BytesMut::new(), last_sent: Instant::now() };
    let (mut sink, mut source) = socket.split();
    let carry = async {
        loop {
            // The reader is asked to stop and never cancelled: bytes that it has acknowledged exist nowhere else.
            let lost = CancellationToken::new();
            let write = async {
                tokio::select! {
                    _ = writer.write(&mut sink) => {}
                    () = unanswered_ping(&session) => {}
                    () = session.socket_unwanted.notified() => {}
                }
                lost.cancel();
                pending().await
            };
            tokio::select! {
                read = reader.read(&mut source, &lost) => read?,
                () = write => {}
            }
            tracing::debug!("resuming the SSM session to {}", session.target);
            (sink, source) = sockets.resume().await?.split();
            session.queue(|state| {
                state.outbox.resumed(Instant::now());
                state.ping_sent = None;
                state.agent_heard = Instant::now();
            });
        }
    };
    let ended: Option<Result<(), Failure>> = session.ended.run_until_cancelled(carry).await;
    let failure = ended.and_then(Result::err).unwrap_or_else(|| Failure::unreachable("the SSM session was lost"));
    let kind = if failure.kind == FailureKind::Rejected { FailureKind::Rejected } else { FailureKind::Unreachable };
    lock(&session.streams).fail_all(&Failure { kind, ..failure.clone() });
    session.failure.get_or_init(|| failure);
    session.ended.cancel();
    // This ends the session at once, and even for a caller who may not call TerminateSession.
    let goodbye = lock(&session.state).outbox.send(message::FLAG, &message::FLAG_TERMINATE, Instant::now());
    let _ = timeout(GOODBYE_TIMEOUT, sink.send(Message::Binary(goodbye))).await;
}

async fn unanswered_ping(session: &Session) {
    // Counted in ticks, so that kreach's own suspension is not taken for the gateway's silence.
    let tick = Duration::from_millis(250);
    let mut silent = Duration::ZERO;
    while silent < PONG_TIMEOUT {
        sleep(tick).await;
        let waiting = lock(&session.state).ping_sent.filter(|_| !session.pressure.is_paused());
        silent = waiting.map_or(Duration::ZERO, |since| since.elapsed().min(silent + tick));
    }
}

struct Reader<'a> {
    session: &'a Session,
    inbox: Inbox,
    parser: Parser,
}

impl Reader<'_> {
    /// `Ok` when the socket is lost, and `Err` when the session is.
    async fn read(&mut self, source: &mut SplitStream<WebSocket>, lost: &CancellationToken) -> Result<(), Failure> {
        let session = self.session;
        while let Some(Some(Ok(received))) = lost.run_until_cancelled(source.next()).await {
            let incoming = match received {
                Message::Binary(bytes) => message::decode(&bytes),
                Message::Text(text) => message::decode_name(&text),
                Message::Close(_) => break,
                _ => None,
            };
            self.note(incoming)?;
            session.heard.notify_waiters();
            while let Some(message) = self.inbox.pop() {
                lock(&session.state).lag.delivered(message.created_millis, Instant::now());
                self.deliver(&message).await?;
            }
            lock(&session.state).lag.missing = self.inbox.missing();
        }
        Ok(())
    }

    fn note(&mut self, incoming: Option<Incoming>) -> Result<(), Failure> {
        let mut state = lock(&self.session.state);
        let now = Instant::now();
        state.ping_sent = None;
        match incoming {
            None => return Ok(()),
            Some(Incoming::Closed(reason)) => return Err(closed(&reason, &self.session.target)),
            Some(Incoming::Pause) => state.paused_until = now + LONGEST_PAUSE,
            Some(Incoming::Start) => state.paused_until = now,
            Some(Incoming::Acknowledged(sequence)) => {
                state.outbox.acknowledged(sequence, now);
                state.agent_heard = now;
                state.paused_until = now;
            }
            Some(Incoming::Sequenced(message)) => {
                state.agent_heard = now;
                state.paused_until = now;
                if !self.inbox.is_next(&message) {
                    state.lag.out_of_order(now);
                }
                if self.inbox.accept(&message) {
                    state.urgent.push(Message::Binary(message::acknowledgement(&message, Stamp::now())));
                }
            }
        }
        self.session.work.notify_one();
        Ok(())
    }

    async fn deliver(&mut self, message: &Sequenced) -> Result<(), Failure> {
        let session = self.session;
        match message.kind {
            message::HANDSHAKE_REQUEST => {
                let request = Request::parse(&message.payload)?;
                request.check(&session.target)?;
                session.queue(|state| {
                    let response =
                        state.outbox.send(message::HANDSHAKE_RESPONSE, request.response().as_bytes(), Instant::now());
                    state.urgent.push(Message::Binary(response));
                    state.always_keep_alive = request.needs_keep_alive();
                    state.outbox.agent_ignores_duplicates = request.ignores_duplicates();
                });
            }
            // Data sent before this may be acknowledged and then thrown away.
            message::HANDSHAKE_COMPLETE => session.established.cancel(),
            message::FLAG if message.payload[..] == message::FLAG_CONNECT_ERROR => lock(&session.streams).dial_failed(),
            message::DATA => self.parser.push(&message.payload),
            _ => {}
        }
        while let Some(event) =
            self.parser.next().map_err(|_| Failure::unreachable("the agent sent data that is not smux"))?
        {
            match event {
                Event::Closed(id) => lock(&session.streams).closed_by_agent(id, &session.target),
                Event::Data(id, bytes) => {
                    let feed = lock(&session.streams).data_for(id);
                    if let Some(feed) = feed {
                        feed.push(bytes).await;
                    }
                }
            }
        }
        Ok(())
    }
}

fn closed(reason: &str, target: &Target) -> Failure {
    // The agent looks the name up once, after the handshake. It quotes the name if that fails or the address is barred.
    if reason.contains(target.host()) {
        return Failure::rejected(format!("the bastion cannot connect to {target}: {}", reason.trim()))
            .with_hint("check the name, and that the DNS of the bastion's VPC resolves it to the target");
    }
    let reason = if reason.trim().is_empty() {
        "it was terminated or timed out, or the instance went away"
    } else {
        reason.trim()
    };
    Failure::unreachable(format!("the SSM session was closed: {reason}"))
}

struct Writer<'a> {
    session: &'a Session,
    frames: mpsc::Receiver<Bytes>,
    unsent: BytesMut,
    last_sent: Instant,
}

impl Writer<'_> {
    /// Returns when the socket is lost. May be cancelled: whatever it took is in the outbox by then.
    async fn write(&mut self, sink: &mut SplitSink<WebSocket, Message>) -> Option<()> {
        loop {
            let (messages, wake_at) = self.due();
            for message in messages {
                sink.feed(message).await.ok()?;
            }
            sink.flush().await.ok()?;
            let frame =
                async { if self.unsent.len() < MOST_PAYLOAD { self.frames.recv().await } else { pending().await } };
            tokio::select! {
                Some(frame) = frame => self.unsent.extend_from_slice(&frame),
                () = self.session.work.notified() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// What may be sent now, and when to look again.
    fn due(&mut self) -> (Vec<Message>, Instant) {
        let mut state = lock(&self.session.state);
        let now = Instant::now();
        let mut messages = std::mem::take(&mut state.urgent);
        if now >= self.last_sent + KEEP_ALIVE_INTERVAL {
            self.last_sent = now;
            // A keep-alive also defeats the account's idle timeout, so an unused session sends none unless it must.
            if self.unsent.is_empty() && (state.always_keep_alive || lock(&self.session.streams).len() > 0) {
                self.unsent.extend_from_slice(&smux::keep_alive());
            }
        }
        while state.outbox.ready_at() <= now {
            while self.unsent.len() < MOST_PAYLOAD
                && let Ok(frame) = self.frames.try_recv()
            {
                self.unsent.extend_from_slice(&frame);
            }
            if let Some(message) = state.outbox.resend(now) {
                messages.push(Message::Binary(message));
            } else if self.next_new_at(&state).is_some_and(|at| at <= now) {
                if self.unsent.is_empty() {
                    self.unsent.extend_from_slice(&smux::keep_alive());
                }
                let payload = self.unsent.split_to(self.unsent.len().min(MOST_PAYLOAD));
                messages.push(Message::Binary(state.outbox.send(message::DATA, &payload, now)));
                self.last_sent = now;
            } else {
                break;
            }
        }
        let fresh_at = self.next_new_at(&state);
        let next = [fresh_at, state.outbox.resend_at(now)]
            .into_iter()
            .flatten()
            .min()
            .map(|at| at.max(state.outbox.ready_at()));
        let keep_alive_at = self.last_sent + KEEP_ALIVE_INTERVAL;
        (messages, next.map_or(keep_alive_at, |at| at.min(keep_alive_at)))
    }

    /// When the next new message may go, if there is a reason to send one.
    fn next_new_at(&self, state: &State) -> Option<Instant> {
        if !self.unsent.is_empty() && state.outbox.has_room() {
            return Some(state.paused_until);
        }
        let probe_at = state.outbox.probe_at().filter(|_| self.session.established.is_cancelled());
        probe_at.map(|at| at.max(state.paused_until))
    }
}
