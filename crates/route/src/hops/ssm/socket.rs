//! Opens a session's WebSocket, the first time and after each loss.

use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use kreach_cloud::aws::{Aws, ssm};
use kreach_net::websocket::{self, Message, UpgradeError, WebSocket};
use kreach_net::{Backoff, Failure, FailureKind};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::handshake::CLIENT_VERSION;
use super::lease::{CALL_TIMEOUT, Lease};

/// Opens the sockets of one session, which must all give the same client id.
pub(super) struct Sockets {
    lease: Lease,
    client_id: Uuid,
    backoff: Backoff,
    last_opened: Instant,
}

const THROTTLED_ATTEMPTS: u32 = 8;
const FIRST_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

impl Sockets {
    pub(super) fn new(lease: Lease) -> Self {
        Self { lease, client_id: Uuid::new_v4(), backoff: FIRST_BACKOFF, last_opened: Instant::now() }
    }

    pub(super) async fn open(&self, ticket: ssm::Ticket) -> Result<WebSocket, Failure> {
        let token = ticket.token_value.filter(|token| !token.expose_secret().is_empty());
        let (token, url) =
            token.zip(ticket.stream_url).ok_or_else(|| Failure::missing("the SSM session has timed out"))?;
        let aws = self.lease.api.fresh()?;
        let mut socket = upgrade(&aws, &url).await?;
        let opening = json!({
            "MessageSchemaVersion": "1.0",
            "RequestId": Uuid::new_v4().to_string(),
            "TokenValue": token.expose_secret(),
            "ClientId": self.client_id.to_string(),
            "ClientVersion": CLIENT_VERSION,
        });
        let sent = socket.send(Message::text(opening.to_string())).await;
        sent.map(|()| socket).map_err(|error| Failure::unreachable(format!("the SSM gateway hung up: {error}")))
    }

    /// Tries until it succeeds or the session is certainly gone.
    pub(super) async fn resume(&mut self) -> Result<WebSocket, Failure> {
        // The first retry is immediate, since the agent is slow to resend what is lost meanwhile. Later ones back off.
        if self.last_opened.elapsed() > Duration::from_secs(1) {
            self.backoff = FIRST_BACKOFF;
        } else {
            self.backoff.wait().await;
        }
        loop {
            let attempt =
                async { self.open(ssm::resume_session(&self.lease.api.fresh()?, &self.lease.id).await?).await };
            match timeout(CALL_TIMEOUT, attempt).await {
                Ok(Ok(socket)) => {
                    self.last_opened = Instant::now();
                    return Ok(socket);
                }
                Ok(Err(failure)) if failure.kind != FailureKind::Unreachable => {
                    return Err(Failure { message: format!("cannot resume the SSM session: {failure}"), ..failure });
                }
                _ => self.backoff.wait().await,
            }
        }
    }
}

async fn upgrade(aws: &Aws, url: &str) -> Result<WebSocket, Failure> {
    let request =
        http::Request::get(url).body(Bytes::new()).ok().filter(|request| request.uri().scheme_str().is_some());
    let mut request = request.ok_or_else(|| Failure::invalid("Session Manager gave a StreamUrl that is not a URL"))?;
    if !url.contains("X-Amz-Signature=") {
        aws.sign("ssmmessages", &mut request).await?;
    }
    let (head, _) = request.into_parts();
    let connect = || websocket::connect(aws.http().connector(), &head.uri, head.headers.clone());
    let mut backoff = FIRST_BACKOFF;
    let mut connected = connect().await;
    for _ in 1..THROTTLED_ATTEMPTS {
        if !matches!(&connected, Err(UpgradeError::Refused(reply)) if reply.status() == http::StatusCode::TOO_MANY_REQUESTS)
        {
            break;
        }
        backoff.wait().await;
        connected = connect().await;
    }
    connected.map_err(|error| match error {
        UpgradeError::Failed(failure) => failure,
        UpgradeError::Refused(reply) if reply.status() == http::StatusCode::FORBIDDEN => {
            Failure::denied("the SSM gateway refused the data channel (403)")
                .with_hint("allow ssmmessages:OpenDataChannel on the caller's sessions in their IAM policy")
        }
        UpgradeError::Refused(reply) => Failure::unreachable(format!("the SSM gateway answered {}", reply.status())),
    })
}
