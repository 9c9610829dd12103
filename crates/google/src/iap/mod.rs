//! IAP's TCP forwarding: opening and resuming a session's WebSocket, and what each way of closing it means.

pub mod frame;

use std::time::Duration;

use frame::Frame;
use futures_util::StreamExt;
use http::header::{AUTHORIZATION, ORIGIN, SEC_WEBSOCKET_PROTOCOL, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use kreach_net::Failure;
use kreach_net::websocket::{self, Message, UpgradeError, WebSocket};

use crate::Google;
use crate::compute::InstanceName;
use crate::name::query;

const URL: &str = "wss://tunnel.cloudproxy.app/v4";
/// The upgrade succeeds even for a tunnel that will fail. Behind a firewall, IAP takes about this long to say so.
const READY_TIMEOUT: Duration = Duration::from_secs(40);

/// One port of one instance.
#[derive(Clone)]
pub struct Door {
    pub google: Google,
    pub instance: InstanceName,
    pub interface: String,
    pub port: u16,
}

/// What the end of a socket means for its session.
#[derive(Debug)]
pub enum Ending {
    /// The target has closed its connection.
    Finished,
    /// The session lives on, and can be resumed.
    Interrupted(Failure),
    Failed(Failure),
}

impl Door {
    /// Gives the socket, and the session's id.
    pub async fn connect(&self) -> Result<(WebSocket, String), Failure> {
        let InstanceName { project, zone, name } = &self.instance;
        let port = self.port.to_string();
        let place = [("project", &**project), ("zone", zone), ("instance", name), ("interface", &self.interface)];
        let parameters = [&place[..], &[("port", &port)]].concat();
        self.google.open_ahead(URL);
        let token = self.google.token().await?.bearer()?;
        let mut outcome = self.open("connect", &parameters).await;
        // The token was refused, and there is a new one.
        if matches!(outcome, Err(Ending::Interrupted(_))) && self.google.token().await?.bearer()? != token {
            outcome = self.open("connect", &parameters).await;
        }
        match outcome {
            Ok((socket, Frame::Connected(id))) => Ok((socket, id)),
            Err(Ending::Interrupted(failure) | Ending::Failed(failure)) => Err(failure),
            _ => Err(Failure::unreachable("IAP ended the tunnel before it was ready")),
        }
    }

    /// `received` is how many bytes have come so far. Gives the socket, and how many the server has.
    pub async fn resume(&self, session: &str, received: u64) -> Result<(WebSocket, u64), Ending> {
        let parameters = [("sid", session), ("ack", &received.to_string()), ("zone", &self.instance.zone)];
        match self.open("reconnect", &parameters).await {
            Ok((socket, Frame::Resumed(delivered))) => Ok((socket, delivered)),
            Ok(_) => Err(Ending::Failed(Failure::unreachable("IAP did not resume the tunnel"))),
            // What the target sent before it closed may have been lost with the socket.
            Err(Ending::Finished) => Err(Ending::Failed(Failure::unreachable("the tunnel ended while it was cut"))),
            Err(ending) => Err(ending),
        }
    }

    async fn open(&self, action: &str, parameters: &[(&str, &str)]) -> Result<(WebSocket, Frame), Ending> {
        let mut socket = self.upgrade(action, parameters).await.map_err(|failure| match failure.kind {
            kreach_net::FailureKind::Unreachable => Ending::Interrupted(failure),
            _ => Ending::Failed(failure),
        })?;
        let first = async {
            loop {
                match socket.next().await {
                    Some(Ok(Message::Binary(message))) => match Frame::decode(message) {
                        Some(Frame::Unknown) => {}
                        frame => return frame.ok_or_else(|| Ending::Failed(damaged())),
                    },
                    Some(Ok(Message::Close(close))) => return Err(self.closed(close.map(|it| it.code.into())).await),
                    Some(Ok(_)) => {}
                    _ => return Err(Ending::Interrupted(Failure::unreachable("IAP hung up"))),
                }
            }
        };
        let silent =
            |_| Ending::Interrupted(Failure::unreachable("IAP does not answer").with_hint(self.firewall_hint()));
        let first = tokio::time::timeout(READY_TIMEOUT, first).await.map_err(silent)??;
        Ok((socket, first))
    }

    async fn upgrade(&self, action: &str, parameters: &[(&str, &str)]) -> Result<WebSocket, Failure> {
        let url = format!("{URL}/{action}?{}&newWebsocket=True", query(parameters));
        let url = url.parse().map_err(|_| Failure::invalid("the tunnel's URL cannot be written"))?;
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, self.google.token().await?.bearer()?),
            (SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("relay.tunnel.cloudproxy.app")),
            (ORIGIN, HeaderValue::from_static("bot:iap-tunneler")),
            (USER_AGENT, HeaderValue::from_static(concat!("kreach/", env!("CARGO_PKG_VERSION")))),
        ]);
        websocket::connect(self.google.http.connector(), &url, headers).await.map_err(|error| match error {
            UpgradeError::Failed(failure) => failure.on_the_way(),
            UpgradeError::Refused(reply) => match reply.status().as_u16() {
                404 => Failure::missing(format!("IAP does not know {}", self.instance)).with_hint("check its zone"),
                status @ (401 | 403) => Failure::denied(format!("the tunnel was refused with {status}"))
                    .with_hint("that is most often a proxy on the way, which must allow WebSockets to IAP"),
                status => Failure::unreachable(format!("IAP answered {status}")).with_hint("try again shortly"),
            },
        })
    }

    /// What a close with this code means. After one that asks for a new token, the next attempt has one.
    pub async fn closed(&self, code: Option<u16>) -> Ending {
        let instance = &self.instance;
        let code = code.unwrap_or(1005);
        let said = |what: &str| format!("{what} (IAP's code {code})");
        Ending::Failed(match code {
            1000 | 4009 | 4010 => return Ending::Finished,
            4004 => {
                self.google.forget_token().await;
                let failure = Failure::unreachable(said("IAP wants a new token"));
                return Ending::Interrupted(failure.with_hint("if that goes on, log in to Google Cloud again"));
            }
            4003 => Failure::unreachable(said(&format!("nothing answers on port {} of {instance}", self.port)))
                .with_hint(self.firewall_hint()),
            4033 => Failure::denied(said(&format!("you may not open a tunnel to {instance}")))
                .with_hint("you need roles/iap.tunnelResourceAccessor; for a new instance, that takes a minute"),
            4047 | 4051 => Failure::missing(said(&format!("there is no running instance {instance}")))
                .with_hint("start it, or check the hop's instance, zone and project"),
            4001 | 4002 | 4074 => Failure::unreachable(said("the tunnel cannot be resumed"))
                .with_hint("the next connection starts a new one"),
            4005..=4008 | 4013 => Failure::unreachable(said("IAP did not understand kreach"))
                .with_hint("look for a proxy that changes WebSocket messages, or else report this"),
            _ => {
                return Ending::Interrupted(Failure::unreachable(said("IAP closed the tunnel")).with_hint("try again"));
            }
        })
    }

    fn firewall_hint(&self) -> String {
        format!("its firewall must admit 35.235.240.0/20 on port {}, and a server must listen there", self.port)
    }
}

pub fn damaged() -> Failure {
    Failure::unreachable("IAP sent a frame that kreach cannot read")
}
