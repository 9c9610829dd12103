//! The gateway between a client's WebSocket and a session's agent. It buffers nothing, and injects faults.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_util::task::AbortOnDropHandle;

use super::Ssm;
use super::agent::{Agent, Destination};
use super::targets::Counters;
use super::wire::Packet;
use crate::lock;

/// The limit is 1,000 a second. It is counted over five, so that a busy test machine's bunching does not trip it.
const MOST_DATA_MESSAGES: (usize, Duration) = (5000, Duration::from_secs(5));
const LARGEST_PAYLOAD: usize = 1024;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// The share of messages, in each direction, that suffer each fault.
#[derive(Default, Clone, Copy)]
pub struct Faults {
    pub drop: f64,
    pub duplicate: f64,
    pub reorder: f64,
}

pub(super) enum Command {
    Attach(Box<Socket>),
    Recycle,
    Close(String),
    Expire,
    Freeze,
}

#[derive(Default)]
struct Record {
    token: Mutex<Option<String>>,
    client_id: Mutex<Option<Value>>,
    ended: AtomicBool,
    counters: Arc<Counters>,
}

#[derive(Clone)]
pub(super) struct Session {
    record: Arc<Record>,
    commands: mpsc::UnboundedSender<Command>,
}

impl Session {
    pub(super) fn start(ssm: Weak<Ssm>, id: String, destination: Destination) -> Self {
        let (commands, received) = mpsc::unbounded_channel();
        let record = Arc::<Record>::default();
        let ending = record.clone();
        tokio::spawn(async move {
            relay(ssm, &id, destination, received, ending.counters.clone()).await;
            ending.ended.store(true, Ordering::Relaxed);
        });
        Self { record, commands }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.record.ended.load(Ordering::Relaxed)
    }

    pub(super) fn bytes_down(&self) -> usize {
        self.record.counters.bytes_down.load(Ordering::Relaxed)
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.record.counters.is_buffer_full()
    }

    pub(super) fn tell(&self, command: Command) {
        self.record.ended.fetch_or(matches!(command, Command::Close(_) | Command::Expire), Ordering::Relaxed);
        let _ = self.commands.send(command);
    }

    pub(super) fn new_token(&self) -> String {
        lock(&self.record.token).insert(format!("ssm-token-{}", uuid::Uuid::new_v4())).clone()
    }

    /// A token opens one socket, and every socket of a session gives the same client id.
    pub(super) async fn admit(&self, mut socket: Socket) -> Option<()> {
        let opening = loop {
            match socket.next().await?.ok()? {
                Message::Text(text) => break serde_json::from_str::<Value>(&text).ok()?,
                Message::Ping(_) => {}
                _ => return None,
            }
        };
        lock(&self.record.token).take_if(|token| opening["TokenValue"] == *token)?;
        let same_client =
            *lock(&self.record.client_id).get_or_insert(opening["ClientId"].clone()) == opening["ClientId"];
        (same_client && opening["MessageSchemaVersion"] == "1.0").then(|| self.tell(Command::Attach(socket.into())))
    }
}

/// A client's socket. Writing is a task of its own, so that a client that has vanished holds up nothing.
struct Client {
    incoming: futures_util::stream::SplitStream<Socket>,
    outgoing: mpsc::UnboundedSender<Message>,
    writer: AbortOnDropHandle<()>,
}

impl Client {
    fn new(socket: Socket) -> Self {
        let (mut sink, incoming) = socket.split();
        let (outgoing, mut queued) = mpsc::unbounded_channel();
        let writer = tokio::spawn(async move {
            while let Some(message) = queued.recv().await
                && sink.send(message).await.is_ok()
            {}
        });
        Self { incoming, outgoing, writer: AbortOnDropHandle::new(writer) }
    }

    fn send(&self, packet: &Packet) {
        let _ = self.outgoing.send(Message::binary(packet.to_bytes()));
    }

    fn say_bye(self) {
        let Self { incoming, outgoing, writer } = self;
        let _ = outgoing.send(Message::Close(Some(CloseFrame { code: 1000.into(), reason: "Bye".into() })));
        // Reading on keeps a reset from overtaking the last messages.
        tokio::spawn(tokio::time::timeout(Duration::from_secs(5), async { tokio::join!(writer, incoming.count()) }));
    }
}

async fn relay(
    ssm: Weak<Ssm>,
    id: &str,
    destination: Destination,
    mut commands: mpsc::UnboundedReceiver<Command>,
    counters: Arc<Counters>,
) -> Option<()> {
    let Command::Attach(first) = commands.recv().await? else { return None };
    let mut agent = Agent::new(&lock(&ssm.upgrade()?.settings), destination, counters);
    let mut client = Some(Client::new(*first));
    let mut frozen = false;
    let mut up = Lossy::new(1);
    let mut down = Lossy::new(2);
    let mut arrivals = VecDeque::new();
    client.as_ref()?.send(&Packet::new("start_publication", 0, 0, b"start_publication".to_vec()));
    let reason = loop {
        let faults = lock(&ssm.upgrade()?.settings).faults;
        let loses_replies = lock(&ssm.upgrade()?.settings).loses_replies;
        let loses_acknowledgements = lock(&ssm.upgrade()?.settings).loses_acknowledgements;
        let replies = agent.take_output().into_iter().filter(|_| !loses_replies);
        for packet in replies.flat_map(|packet| down.pass(packet, faults)) {
            client.iter().for_each(|client| client.send(&packet));
        }
        let received = async {
            match &mut client {
                Some(client) => client.incoming.next().await,
                None => pending().await,
            }
        };
        let outcome = tokio::select! {
            command = commands.recv() => match command? {
                Command::Attach(socket) => Ok(client.replace(Client::new(*socket))),
                Command::Recycle => Ok(client.take()),
                Command::Close(reason) => Err(reason),
                Command::Expire => return None,
                Command::Freeze => {
                    frozen = true;
                    client.as_ref()?.send(&Packet::new("pause_publication", 0, 0, b"pause_publication".to_vec()));
                    Ok(None)
                }
            },
            received = received => match received {
                Some(Ok(Message::Binary(bytes))) => match check(&bytes, &mut arrivals) {
                    Ok(_) if frozen => Ok(None),
                    Ok(packet) if packet.name == "acknowledge" && loses_acknowledgements => Ok(None),
                    Ok(packet) => up.pass(packet, faults).into_iter().try_for_each(|packet| agent.receive(packet)).map(|()| None),
                    Err(reason) => Err(reason.to_owned()),
                },
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(None),
                _ => Ok(client.take()),
            },
            worked = agent.work(), if !frozen => worked.map(|()| None),
        };
        match outcome {
            Ok(replaced) => replaced.into_iter().for_each(Client::say_bye),
            Err(reason) => break reason,
        }
    };
    let client = client?;
    let notice = json!({ "MessageType": "channel_closed", "SessionId": id, "SchemaVersion": 1, "Output": reason });
    client.send(&Packet::new("channel_closed", 0, 0, notice.to_string().into_bytes()));
    client.say_bye();
    Some(())
}

fn check(bytes: &[u8], arrivals: &mut VecDeque<Instant>) -> Result<Packet, &'static str> {
    let packet =
        Packet::parse(bytes).filter(|packet| packet.payload.len() <= LARGEST_PAYLOAD).ok_or("malformed message")?;
    if packet.name == "input_stream_data" {
        arrivals.push_back(Instant::now());
        let (most, window) = MOST_DATA_MESSAGES;
        if arrivals.len() > most && arrivals.pop_front().is_some_and(|oldest| oldest.elapsed() < window) {
            return Err("message rate exceeded");
        }
    }
    Ok(packet)
}

struct Lossy {
    random: fastrand::Rng,
    overtaken: Option<Packet>,
}

impl Lossy {
    fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), overtaken: None }
    }

    fn pass(&mut self, packet: Packet, faults: Faults) -> Vec<Packet> {
        let mut happens = |share| self.random.f64() < share;
        if happens(faults.reorder) {
            return self.overtaken.replace(packet).into_iter().collect();
        }
        let copies = if happens(faults.drop) { 0 } else { 1 + usize::from(happens(faults.duplicate)) };
        std::iter::repeat_n(packet, copies).chain(self.overtaken.take()).collect()
    }
}
