//! `kubectl exec` and `cp` in one invocation: all of the input is gathered first, and the output is streamed back.
//!
//! Each message is a channel's number and then data. kubectl exits 0 if its WebSocket closes with no status, so every
//! way out of here sends one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use http::header::{SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION};
use http::{HeaderValue, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kreach_front::{LossNotifier, Piece, Reply, Request, SendError};
use kreach_net::websocket::{self, Message, WebSocket};
use kreach_net::{Backoff, Failure, Stream};
use kreach_relay::wire::MAX_BODY_BYTES;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::tungstenite::handshake::server::create_response;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role};

use super::relay::Relay;

/// Only this version can say that the input has ended.
const V5: &str = "v5.channel.k8s.io";
const V4: &str = "v4.channel.k8s.io";
const STDIN: u8 = 0;
const STATUS: u8 = 3;
const END_OF_STDIN: [u8; 2] = [0xff, STDIN];
const STDIN_MESSAGE_BYTES: usize = 32 << 10;
/// Input that pauses for longer is most likely a terminal, whose user is waiting for a prompt.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For the client to read its status and close.
const CLOSING_TIME: Duration = Duration::from_secs(60);

pub(super) struct Exec {
    pub relay: Arc<Relay>,
    pub notifier: LossNotifier,
    /// How long to keep trying while the function certainly has not run.
    pub patience: Duration,
}

impl Exec {
    /// Agrees to the upgrade and goes on in the background, or says why it cannot. After a refusal kubectl asks again
    /// in SPDY, and shows only the second reason.
    pub(super) fn accept(self, mut upgrade: http::Request<Incoming>) -> Result<Response<Bytes>, &'static str> {
        let client = hyper::upgrade::on(&mut upgrade);
        let upgrade = upgrade.map(drop);
        let is_set = |name: &str| {
            let mut parameters = url::form_urlencoded::parse(upgrade.uri().query().unwrap_or_default().as_bytes());
            parameters.any(|(key, value)| key == name && !["0", "false"].contains(&&*value.to_lowercase()))
        };
        if is_set("tty") {
            return Err("with a terminal needs a two-way connection, and a Lambda function accepts none");
        }
        let has_input = is_set("stdin");
        let offers = upgrade.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|offer| offer.to_str().ok());
        let offers: Vec<_> = offers.flat_map(|list| list.split(',')).map(str::trim).collect();
        let protocol = [V5, V4].into_iter().find(|known| offers.contains(known) && (*known == V5 || !has_input));
        let (Some(protocol), Ok(mut response)) = (protocol, create_response(&upgrade)) else {
            return Err("over Lambda needs the WebSocket protocol of kubectl 1.30 or later");
        };
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol));

        let (mut head, ()) = upgrade.into_parts();
        for name in [SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION] {
            head.headers.remove(name);
        }
        head.headers.insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(protocol));
        let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        let request = Request { path, headers: head.headers, ..Request::default() };
        tokio::spawn(async move {
            let Ok(client) = client.await else { return };
            let stream: Stream = Box::new(TokioIo::new(client));
            let socket = WebSocket::from_raw_socket(stream, Role::Server, Some(websocket::config())).await;
            self.serve(socket, request, has_input).await;
        });
        Ok(response.map(|()| Bytes::new()))
    }

    async fn serve(self, socket: WebSocket, request: Request, has_input: bool) {
        let (mut to_client, mut from_client) = socket.split();
        let input = if has_input { gather_input(&mut from_client).await } else { Ok(Vec::new()) };
        let answer = async {
            let ran = async { self.run(&request, input.map_err(SendError::not_sent)?, &mut to_client).await };
            let status = match ran.await {
                Ok(status) => status,
                Err(error) => self.failure_status(&error).await,
            };
            let _ = to_client.send(Message::binary([&[STATUS], status.as_bytes()].concat())).await;
            let _ =
                to_client.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await;
            tokio::time::sleep(CLOSING_TIME).await;
        };
        // Reading also answers the client's pings.
        let client_left = async { while let Some(Ok(_)) = from_client.next().await {} };
        tokio::select! {
            () = answer => {}
            () = client_left => {}
        }
    }

    /// Passes the output on, and gives the command's status as JSON.
    async fn run(
        &self,
        request: &Request,
        input: Vec<Bytes>,
        client: &mut SplitSink<WebSocket, Message>,
    ) -> Result<String, SendError> {
        let mut reply = self.start(request, input).await?;
        let has_started = reply.status == StatusCode::SWITCHING_PROTOCOLS;
        let mut status = Vec::new();
        while let Piece::Data(message) = reply.body.next().await? {
            match message.split_first() {
                _ if !has_started => status.extend_from_slice(&message),
                Some((&STATUS, part)) => status.extend_from_slice(part),
                // If the client has gone, this is about to be dropped.
                _ => drop(client.send(Message::Binary(message)).await),
            }
        }
        let status: Value = serde_json::from_slice(&status).unwrap_or_default();
        match status["status"].as_str() {
            _ if !has_started => {
                let reason = status["message"].as_str().map(|message| format!(": {message}")).unwrap_or_default();
                Ok(failure(&format!("the API server answered {}{reason}", reply.status)))
            }
            Some("Success" | "Failure") => Ok(status.to_string()),
            _ => Err(SendError::unknown(Failure::unreachable("the command's stream ended with no exit status"))),
        }
    }

    async fn start(&self, request: &Request, input: Vec<Bytes>) -> Result<Reply, SendError> {
        let deadline = Instant::now() + self.patience;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        loop {
            let error = match self.relay.exchange(request, input.clone()).await {
                Ok(reply) => return Ok(reply.into_reply()),
                Err(error) => error,
            };
            if !error.is_harmless(false) || !error.may_pass() || timeout_at(deadline, backoff.wait()).await.is_err() {
                return Err(error);
            }
        }
    }

    async fn failure_status(&self, error: &SendError) -> String {
        // `kubectl cp` ignores some failures of the commands that it runs, so the tunnel's owner is told too.
        self.notifier.notify(error).await;
        let outcome = if error.is_harmless(false) { "was not run" } else { "may have run, and was not run again" };
        failure(&format!("kreach: the command {outcome}: {}", error.failure.one_line()))
    }
}

/// The messages that give the command all of its input, and then end it.
async fn gather_input(client: &mut SplitStream<WebSocket>) -> Result<Vec<Bytes>, Failure> {
    let refuse = |why: String| Failure::rejected(why).with_hint("use an `ssm` hop for this");
    let mut input = Vec::new();
    let mut deadline = Instant::now() + LONGEST_PAUSE;
    loop {
        let paused = |_| refuse(format!("a `lambda` hop needs all input first, and none came for {LONGEST_PAUSE:?}"));
        let Some(Ok(message)) = timeout_at(deadline, client.next()).await.map_err(paused)? else {
            return Err(Failure::rejected("the client left before its input had ended"));
        };
        let Message::Binary(message) = message else { continue };
        if message == END_OF_STDIN[..] {
            break;
        }
        input.extend_from_slice(message.strip_prefix(&[STDIN]).unwrap_or_default());
        if input.len() > MAX_BODY_BYTES {
            return Err(refuse(format!("a `lambda` hop carries at most {} MiB of input", MAX_BODY_BYTES >> 20)));
        }
        deadline = Instant::now() + LONGEST_PAUSE;
    }
    let messages = input.chunks(STDIN_MESSAGE_BYTES).map(|part| [&[STDIN], part].concat());
    Ok(messages.chain([END_OF_STDIN.to_vec()]).map(Bytes::from).collect())
}

fn failure(message: &str) -> String {
    json!({ "status": "Failure", "message": message }).to_string()
}
