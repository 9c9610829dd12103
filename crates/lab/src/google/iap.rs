//! IAP's TCP forwarding. A session outlives its WebSocket, and holds what it has sent until that is acknowledged.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::{Notify, mpsc};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_util::task::AbortOnDropHandle;

use super::{INSTANCE, PROJECT, Services, ZONE, random};
use crate::lock;
use crate::serve::{self, Request, Response, header, with_headers};

const PROTOCOL: &str = "relay.tunnel.cloudproxy.app";
const MAX_DATA: usize = 16_384;
const MOST_UNACKNOWLEDGED: usize = 1_500_000;
const AWAITS_RESUMPTION_FOR: Duration = Duration::from_secs(60);
const CONNECTED: u16 = 1;
const RESUMED: u16 = 2;
const DATA: u16 = 4;
const ACK: u16 = 7;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

#[derive(Default)]
pub struct Iap(Mutex<State>);

#[derive(Default)]
struct State {
    sessions: HashMap<String, SessionHandle>,
    /// The loopback port behind each of the instance's ports but 22.
    ports: HashMap<u16, u16>,
    refusal: Option<u16>,
    cut_every: Option<usize>,
    resumptions: usize,
}

struct SessionHandle {
    /// Each with how many bytes the client has.
    new_sockets: mpsc::UnboundedSender<(Socket, u64)>,
    _task: AbortOnDropHandle<()>,
}

impl Iap {
    pub fn connect(&self, port: u16, local_port: u16) {
        lock(&self.0).ports.insert(port, local_port);
    }

    /// Forgets every session, and closes each new one with this code.
    pub fn refuse_with(&self, code: Option<u16>) {
        let mut state = lock(&self.0);
        state.refusal = code;
        state.sessions.retain(|_, _| code.is_none());
    }

    /// Each new session then loses its socket, and a frame on the way, whenever it has carried this much.
    pub fn cut_every(&self, bytes: usize) {
        lock(&self.0).cut_every = Some(bytes);
    }

    pub fn resumptions(&self) -> usize {
        lock(&self.0).resumptions
    }
}

/// The upgrade succeeds whatever the tunnel's fate, which a close code then tells.
pub(super) fn answer(services: &Arc<Services>, mut request: Request, caller: Option<String>) -> Response {
    let is_proper = header(&request, "sec-websocket-protocol") == Some(PROTOCOL)
        && header(&request, "origin") == Some("bot:iap-tunneler");
    let Some(key) = header(&request, "sec-websocket-key").filter(|_| is_proper) else {
        return serve::reply(400, "text/plain", "Bad Request");
    };
    let accept = derive_accept_key(key.as_bytes());
    let query = serve::query(&request);
    let is_resumption = request.uri().path() == "/v4/reconnect";
    if query.get("zone").is_none_or(|zone| zone != ZONE) || !(is_resumption || request.uri().path() == "/v4/connect") {
        return serve::reply(404, "text/plain", "Not Found");
    }
    let upgrade = hyper::upgrade::on(&mut request);
    let services = services.clone();
    tokio::spawn(async move {
        let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, None).await;
        match (caller, is_resumption) {
            (None, _) => close(&mut socket, 4004).await,
            (_, true) => resume(&services, &query, socket).await,
            (_, false) => open(&services, &query, socket).await,
        }
    });
    let headers = [("upgrade", "websocket"), ("connection", "Upgrade"), ("sec-websocket-protocol", PROTOCOL)];
    with_headers(with_headers(serve::reply(101, "text/plain", ""), headers), [("sec-websocket-accept", &accept)])
}

async fn open(services: &Services, query: &HashMap<String, String>, mut socket: Socket) -> Result<()> {
    let field = |name: &str| query.get(name).map_or("", String::as_str);
    let (refusal, cut_every, other_port) = {
        let state = lock(&services.iap.0);
        (state.refusal, state.cut_every, field("port").parse().ok().and_then(|port| state.ports.get(&port).copied()))
    };
    let is_unknown = [field("project"), field("instance"), field("interface")] != [PROJECT, INSTANCE, "nic0"];
    if let Some(code) = refusal.or(is_unknown.then_some(4047)) {
        return close(&mut socket, code).await;
    }
    let port = if field("port") == "22" { services.compute.sshd_port() } else { other_port };
    let Ok(target) = TcpStream::connect((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await else {
        return close(&mut socket, 4003).await;
    };
    target.set_nodelay(true)?;
    let id = random();
    socket.send(counted(CONNECTED, id.as_bytes())).await?;
    let (new_sockets, arrivals) = mpsc::unbounded_channel();
    let task = tokio::spawn(async move { drop(carry(target, socket, arrivals, cut_every).await) });
    let mut state = lock(&services.iap.0);
    state.sessions.retain(|_, session| !session.new_sockets.is_closed());
    state.sessions.insert(id, SessionHandle { new_sockets, _task: AbortOnDropHandle::new(task) });
    Ok(())
}

async fn resume(services: &Services, query: &HashMap<String, String>, mut socket: Socket) -> Result<()> {
    let session = query.get("sid").and_then(|id| Some(lock(&services.iap.0).sessions.get(id)?.new_sockets.clone()));
    match session.filter(|session| !session.is_closed()).zip(query.get("ack").and_then(|count| count.parse().ok())) {
        Some((session, count)) => {
            lock(&services.iap.0).resumptions += 1;
            drop(session.send((socket, count)));
            Ok(())
        }
        None => close(&mut socket, 4001).await,
    }
}

async fn close(socket: &mut Socket, code: u16) -> Result<()> {
    socket.close(Some(CloseFrame { code: code.into(), reason: "".into() })).await?;
    // Dropping a socket with unread bytes would reset it, and the client could lose the last frames.
    let drained = async { while let Some(Ok(_)) = socket.next().await {} };
    Ok(tokio::time::timeout(Duration::from_secs(5), drained).await?)
}

fn counted(tag: u16, bytes: &[u8]) -> Message {
    Message::binary([&tag.to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), bytes].concat())
}

fn count(tag: u16, total: u64) -> Message {
    Message::binary([&tag.to_be_bytes()[..], &total.to_be_bytes()].concat())
}

#[derive(Default)]
struct Counts {
    /// What the target has sent and the client has not acknowledged.
    kept: BytesMut,
    /// How much of that has gone out on the present socket.
    sent: usize,
    acknowledged: u64,
    received: u64,
    reported: u64,
    /// In both directions, on the present socket.
    carried: usize,
}

impl Counts {
    fn acknowledge(&mut self, total: u64) -> Option<()> {
        let news = usize::try_from(total.checked_sub(self.acknowledged)?).ok()?;
        self.sent = self.sent.checked_sub(news)?;
        self.kept.advance(news);
        self.acknowledged = total;
        Some(())
    }

    fn next_frame(&mut self) -> Option<Message> {
        if self.received > self.reported {
            self.reported = self.received;
            return Some(count(ACK, self.received));
        }
        let payload = self.kept[self.sent..].chunks(MAX_DATA).next()?;
        self.sent += payload.len();
        self.carried += payload.len();
        Some(counted(DATA, payload))
    }
}

struct Session {
    counts: Mutex<Counts>,
    changed: Notify,
    to_target: mpsc::UnboundedSender<Bytes>,
    cut_every: Option<usize>,
}

enum Ending {
    Cut,
    Close(u16),
    Replaced(Box<Socket>, u64),
}

async fn carry(
    target: TcpStream,
    mut socket: Socket,
    mut arrivals: mpsc::UnboundedReceiver<(Socket, u64)>,
    cut_every: Option<usize>,
) -> Result<()> {
    let (mut from_target, mut writer) = target.into_split();
    let (to_target, mut queue) = mpsc::unbounded_channel::<Bytes>();
    tokio::spawn(async move {
        while let Some(bytes) = queue.recv().await {
            writer.write_all(&bytes).await?;
        }
        anyhow::Ok(())
    });
    let session = Session { counts: Mutex::default(), changed: Notify::new(), to_target, cut_every };
    loop {
        let (mut sink, mut source) = socket.split();
        let ending = tokio::select! {
            ending = session.receive(&mut source) => ending,
            ending = session.send(&mut sink, &mut from_target) => ending,
            Some((socket, count)) = arrivals.recv() => Ending::Replaced(socket.into(), count),
        };
        let (next, client_has) = match ending {
            Ending::Close(code) => return close(&mut sink.reunite(source)?, code).await,
            Ending::Replaced(socket, count) => (*socket, count),
            Ending::Cut => {
                drop((sink, source));
                let Some(arrival) = tokio::time::timeout(AWAITS_RESUMPTION_FOR, arrivals.recv()).await? else {
                    return Ok(());
                };
                arrival
            }
        };
        socket = next;
        match session.rewind(client_has) {
            Some(received) => drop(socket.send(count(RESUMED, received)).await),
            None => return close(&mut socket, 4074).await,
        }
    }
}

impl Session {
    /// Gives how many bytes have come from the client.
    fn rewind(&self, client_has: u64) -> Option<u64> {
        let mut counts = lock(&self.counts);
        counts.sent = counts.kept.len();
        counts.acknowledge(client_has)?;
        counts.sent = 0;
        counts.carried = 0;
        counts.reported = counts.received;
        Some(counts.received)
    }

    fn is_due_for_a_cut(&self) -> bool {
        self.cut_every.is_some_and(|bytes| lock(&self.counts).carried > bytes)
    }

    async fn receive(&self, socket: &mut SplitStream<Socket>) -> Ending {
        loop {
            let mut frame = match socket.next().await {
                Some(Ok(Message::Close(_))) => return Ending::Close(1000),
                Some(Ok(Message::Binary(_))) if self.is_due_for_a_cut() => return Ending::Cut,
                Some(Ok(Message::Binary(frame))) => frame,
                Some(Ok(Message::Text(_))) => return Ending::Close(4007),
                Some(Ok(_)) => continue,
                _ => return Ending::Cut,
            };
            let mut counts = lock(&self.counts);
            match frame.try_get_u16() {
                Ok(DATA) if frame.try_get_u32().is_ok_and(|n| n as usize == frame.len()) && frame.len() <= MAX_DATA => {
                    counts.received += frame.len() as u64;
                    counts.carried += frame.len();
                    drop(self.to_target.send(frame));
                }
                Ok(DATA) => return Ending::Close(4013),
                Ok(ACK) if frame.try_get_u64().is_ok_and(|total| counts.acknowledge(total).is_some()) => {}
                Ok(ACK) => return Ending::Close(4005),
                _ => return Ending::Close(4008),
            }
            self.changed.notify_one();
        }
    }

    async fn send(&self, socket: &mut SplitSink<Socket, Message>, target: &mut OwnedReadHalf) -> Ending {
        let mut buffer = vec![0; 4 * MAX_DATA];
        loop {
            let next_frame = || lock(&self.counts).next_frame();
            while let Some(frame) = next_frame() {
                if self.is_due_for_a_cut() || socket.feed(frame).await.is_err() {
                    return Ending::Cut;
                }
            }
            if socket.flush().await.is_err() {
                return Ending::Cut;
            }
            let has_room = lock(&self.counts).kept.len() < MOST_UNACKNOWLEDGED;
            tokio::select! {
                read = target.read(&mut buffer), if has_room => match read {
                    Ok(length @ 1..) => lock(&self.counts).kept.extend_from_slice(&buffer[..length]),
                    _ => return Ending::Close(4010),
                },
                () = self.changed.notified() => {}
            }
        }
    }
}
