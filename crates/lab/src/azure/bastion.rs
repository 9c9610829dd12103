//! Azure Bastion's native-client tunnel, with the odd upgrade replies that the real one is reported to give.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};
use tokio_util::sync::CancellationToken;

use super::{ARM_AUDIENCE, Arm, Azure, Entra, pairs, query, random, resource_id, segments, with_headers};
use crate::serve::{self, Request, Response, Server, header};
use crate::{Lab, lock};

const NODE: &str = "node-7";
const SESSIONS_PER_INSTANCE: u64 = 40;

/// How an upgrade is answered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Upgrade {
    #[default]
    Proper,
    /// A 101 without `Upgrade` and `Connection`.
    Bare,
    /// A 400 that repeats the URL, token and all.
    Refused,
    /// A 101, and then an HTTP error where the first frame should be.
    RefusedLate,
}

/// A Standard Bastion named `hub`, in the group `network`. Change its SKU and flags through [`Arm::update`].
pub struct Bastion {
    pub id: String,
    gateway: Arc<Gateway>,
    _server: Server,
}

struct Gateway {
    id: String,
    entra: Arc<Entra>,
    arm: Arc<Arm>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The loopback port behind each port of each machine.
    machines: HashMap<(String, u16), u16>,
    /// By `authToken`.
    sessions: HashMap<String, Session>,
    tokens: Vec<String>,
    upgrade: Upgrade,
    down: bool,
    deletions_to_refuse: u32,
    deletions_to_stall: u32,
}

struct Session {
    websocket_token: String,
    local_port: u16,
    used: bool,
    ended: CancellationToken,
}

impl Bastion {
    pub fn start(lab: &Lab, azure: &Azure) -> Result<Self> {
        let id = resource_id("network", "Microsoft.Network/bastionHosts", "hub");
        let entra = azure.entra.clone();
        let arm = azure.arm.clone();
        let gateway = Arc::new(Gateway { id: id.clone(), entra, arm, state: Mutex::default() });
        let served = gateway.clone();
        let server = Server::public(lab, move |request| served.clone().answer(request))?;
        azure.arm.update(&id, |bastion| {
            bastion["sku"] = json!({ "name": "Standard" });
            bastion["properties"] = json!({ "dnsName": server.address, "enableTunneling": true, "scaleUnits": 2 });
        });
        Ok(Self { id, gateway, _server: server })
    }

    /// Makes `port` of a machine, given by resource id or address, lead to a port on the far side's loopback.
    pub fn connect(&self, machine: &str, port: u16, local_port: u16) {
        lock(&self.gateway.state).machines.insert((machine.to_lowercase(), port), local_port);
    }

    pub fn set_upgrade(&self, upgrade: Upgrade) {
        lock(&self.gateway.state).upgrade = upgrade;
    }

    /// Going down ends every session, as a change of scale does, and opens no new ones.
    pub fn set_down(&self, down: bool) {
        let mut state = lock(&self.gateway.state);
        state.down = down;
        state.sessions.extract_if(|_, _| down).for_each(|(_, session)| session.ended.cancel());
    }

    /// Answers the next deletions with 503.
    pub fn refuse_deletions(&self, times: u32) {
        lock(&self.gateway.state).deletions_to_refuse = times;
    }

    /// Neither carries out nor answers the next deletions.
    pub fn stall_deletions(&self, times: u32) {
        lock(&self.gateway.state).deletions_to_stall = times;
    }

    pub fn deletions_yet_to_stall(&self) -> u32 {
        lock(&self.gateway.state).deletions_to_stall
    }

    /// Sessions that were created and not yet deleted.
    pub fn live_sessions(&self) -> usize {
        lock(&self.gateway.state).sessions.len()
    }

    pub fn sessions_created(&self) -> usize {
        self.tokens().len() / 2
    }

    /// Both tokens of every session there has been.
    pub fn tokens(&self) -> Vec<String> {
        lock(&self.gateway.state).tokens.clone()
    }
}

impl Gateway {
    async fn answer(self: Arc<Self>, mut request: Request) -> Response {
        let upgrading = hyper::upgrade::on(&mut request);
        let description = self.arm.describe(&self.id);
        let pooled = description["sku"]["name"] == "Developer";
        // A pool names no node, and Microsoft's client then sends no header for one.
        let node = (!pooled).then_some(NODE);
        let names_node = query(&request).get("X-Node-Id").is_some_and(|node| node == NODE);
        if lock(&self.state).down {
            return serve::reply(503, "text/html", "<h1>Service Unavailable</h1>");
        }
        let answered = match (request.method().as_str(), &segments(&request)[..]) {
            ("POST", ["api", "connection"]) if pooled => self.host_from_pool(&request),
            ("POST", ["api", "tokens"]) => self.create(&pairs(request.body()), &description["properties"], node),
            ("DELETE", ["api", "tokens", token]) if header(&request, "x-node-id") == node => self.delete(token).await,
            ("GET", ["webtunnel", token]) if names_node => {
                self.open(&request, upgrading, |auth, _| auth == *token).await
            }
            ("GET", ["webtunnelv2", token]) if names_node && !pooled => {
                self.open(&request, upgrading, |_, websocket| websocket == *token).await
            }
            ("GET", ["omni", "webtunnel", token]) if pooled => {
                self.open(&request, upgrading, |_, websocket| websocket == *token).await
            }
            _ => Err((400, "Bad request")),
        };
        answered.unwrap_or_else(|(status, message)| serve::json(status, &json!({ "message": message })))
    }

    fn host_from_pool(&self, request: &Request) -> Answer {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        self.entra
            .principal(body["azToken"].as_str().unwrap_or_default(), ARM_AUDIENCE)
            .ok_or((401, "Invalid token"))?;
        if body["bastionResourceId"] != self.id || body["connectionType"] != "nativeclient" {
            return Err((400, "Bad request"));
        }
        Ok(serve::reply(200, "text/plain", header(request, "host").unwrap_or_default().to_owned()))
    }

    fn create(&self, form: &HashMap<String, String>, properties: &Value, node: Option<&str>) -> Answer {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        self.entra.principal(field("aztoken"), ARM_AUDIENCE).ok_or((401, "The Azure token is not valid"))?;
        let by_address = resource_id("network", "Microsoft.Network/bh-hostConnect", field("hostname"));
        let machine = match field("hostname") {
            _ if field("protocol") != "tcptunnel" => return Err((400, "Unknown protocol")),
            "" => field("resourceId"),
            address if properties["enableIpConnect"] == true && field("resourceId") == by_address => address,
            _ => return Err((400, "IP connect is not enabled")),
        };
        let mut state = lock(&self.state);
        let port = field("workloadHostPort").parse().unwrap_or_default();
        let local_port =
            *state.machines.get(&(machine.to_lowercase(), port)).ok_or((404, "The target was not found"))?;
        if state.sessions.len() as u64 >= properties["scaleUnits"].as_u64().unwrap_or(2) * SESSIONS_PER_INSTANCE {
            return Err((429, "Too many sessions"));
        }
        let auth = format!("auth-{}", random());
        let websocket = format!("socket-{}", random());
        let reply = json!({ "authToken": auth, "websocketToken": websocket, "nodeId": node, "dataSource": "default" });
        state.tokens.extend([auth.clone(), websocket.clone()]);
        let session = Session { websocket_token: websocket, local_port, used: false, ended: CancellationToken::new() };
        state.sessions.insert(auth, session);
        Ok(serve::json(200, &reply))
    }

    fn stalls(&self) -> bool {
        let mut state = lock(&self.state);
        state.deletions_to_stall.checked_sub(1).map(|left| state.deletions_to_stall = left).is_some()
    }

    async fn delete(&self, token: &str) -> Answer {
        if self.stalls() {
            return std::future::pending().await;
        }
        let mut state = lock(&self.state);
        if let Some(left) = state.deletions_to_refuse.checked_sub(1) {
            state.deletions_to_refuse = left;
            return Err((503, "Try again"));
        }
        state.sessions.remove(token).ok_or((404, "No such session"))?.ended.cancel();
        Ok(serve::reply(204, "text/plain", ""))
    }

    /// `named` is given a session's two tokens.
    async fn open(&self, request: &Request, upgrading: OnUpgrade, named: impl Fn(&str, &str) -> bool) -> Answer {
        let origin = header(request, "host").map(|host| format!("https://{host}"));
        let key = header(request, "sec-websocket-key").filter(|_| header(request, "origin") == origin.as_deref());
        let accept = derive_accept_key(key.ok_or((400, "Not a WebSocket request"))?.as_bytes());
        let (mode, port, ended) = {
            let mut state = lock(&self.state);
            let mode = state.upgrade;
            let found = state
                .sessions
                .iter_mut()
                .find(|(auth, session)| named(auth, &session.websocket_token) && !session.used);
            let (_, session) = found.ok_or((403, "No such session"))?;
            session.used = true;
            (mode, session.local_port, session.ended.clone())
        };
        if mode == Upgrade::Refused {
            return Ok(serve::reply(400, "text/plain", format!("Invalid header in {}", request.uri())));
        }
        let machine =
            TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(|_| (502, "The target is unreachable"))?;
        tokio::spawn(ended.run_until_cancelled_owned(relay(upgrading, machine, mode)));
        let switching = with_headers(serve::reply(101, "text/plain", ""), [("sec-websocket-accept", &accept)]);
        Ok(match mode {
            Upgrade::Proper => with_headers(switching, [("upgrade", "websocket"), ("connection", "Upgrade")]),
            _ => switching,
        })
    }
}

/// A refusal is its status and message.
type Answer = Result<Response, (u16, &'static str)>;

/// There is no half-close: when either side ends, both do.
async fn relay(upgrading: OnUpgrade, mut machine: TcpStream, mode: Upgrade) -> Result<()> {
    let mut client = TokioIo::new(upgrading.await?);
    if mode == Upgrade::RefusedLate {
        client.write_all(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 15\r\n\r\nNo such backend").await?;
        client.flush().await?;
        return Ok(tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)?);
    }
    machine.set_nodelay(true)?;
    let (mut to_client, mut from_client) = WebSocketStream::from_raw_socket(client, Role::Server, None).await.split();
    let (mut from_machine, mut to_machine) = machine.split();
    let upstream = async {
        while let Some(message) = from_client.next().await {
            if let Message::Binary(bytes) = message? {
                let _ = to_machine.write_all(&bytes).await;
            }
        }
        anyhow::Ok(())
    };
    let downstream = async {
        let mut buffer = vec![0; 16 << 10];
        let code = loop {
            match from_machine.read(&mut buffer).await {
                Ok(0) => break CloseCode::Normal,
                Ok(length) => to_client.send(buffer[..length].to_vec().into()).await?,
                Err(_) => break CloseCode::Error,
            }
        };
        to_client.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await?;
        std::future::pending().await
    };
    tokio::select! {
        ended = upstream => ended,
        ended = downstream => ended,
    }
}
