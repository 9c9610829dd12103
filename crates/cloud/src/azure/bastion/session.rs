//! One Bastion session, which carries one TCP connection. Its tokens travel in URLs, so no URL is ever shown.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use kreach_net::websocket::WebSocket;
use kreach_net::{Failure, FailureKind, Stream};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::upgrade::upgrade;
use super::{Bastion, Machine, checked_host};
use crate::azure::error::Refusal;
use crate::azure::request::{CallContext, built, form, send_with_retries};
use crate::azure::{Account, Azure, ResourceId};
use crate::path_segment;

const CREATE_TIMEOUT: Duration = Duration::from_secs(30);
const ROLES: &str = "the Reader role on the Bastion, the target and its network interface";

/// The host that opens sessions to one port of one machine.
pub struct Gateway {
    azure: Azure,
    bastion: Bastion,
    host: String,
    target: ResourceId,
    address: Option<String>,
    port: u16,
}

/// Bastion keeps a session until [`Gateway::delete`], whether or not it was ever used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    auth_token: SecretString,
    websocket_token: Option<SecretString>,
    node_id: Option<String>,
}

impl Gateway {
    pub async fn to(azure: &Azure, bastion: &Bastion, machine: &Machine, port: u16) -> Result<Self, Failure> {
        let mut gateway = Self {
            azure: azure.clone(),
            bastion: bastion.clone(),
            host: bastion.host.clone(),
            target: bastion.resource_id(machine, port)?,
            address: if let Machine::Address(address) = machine { Some(address.to_string()) } else { None },
            port,
        };
        if bastion.pooled {
            gateway.host = gateway.host_from_pool().await?;
        }
        Ok(gateway)
    }

    async fn host_from_pool(&self) -> Result<String, Failure> {
        let reply = self.with_arm_token(|token| {
            let body = json!({
                "resourceId": self.target.to_string(),
                "bastionResourceId": self.bastion.id.to_string(),
                "vmPort": self.port,
                "azToken": token,
                "connectionType": "nativeclient",
            });
            let request = Request::post(format!("https://{}/api/connection", self.host));
            built(request.header(http::header::CONTENT_TYPE, "application/json").body(body.to_string().into()))
        });
        checked_host(&String::from_utf8_lossy(reply.await?.body()))
    }

    /// Not safe to cancel: the session may exist by then, and only the reply tells how to delete it.
    pub async fn create(&self) -> Result<Session, Failure> {
        let target = self.target.to_string();
        let port = self.port.to_string();
        let reply = self.with_arm_token(|token| {
            let mut fields = vec![
                ("resourceId", &*target),
                ("protocol", "tcptunnel"),
                ("workloadHostPort", &port),
                ("aztoken", token),
            ];
            fields.extend(self.address.as_deref().map(|address| ("hostname", address)));
            form(&format!("https://{}/api/tokens", self.host), &fields)
        });
        CallContext { action: self.action(), role: ROLES }.json(&reply.await?)
    }

    /// Sends a request that carries an ARM token in its body, once more with a new token if that one is refused.
    async fn with_arm_token(
        &self,
        request: impl Fn(&str) -> Result<Request<Bytes>, Failure>,
    ) -> Result<Response<Bytes>, Failure> {
        let audience = self.azure.cloud.resource_manager_audience();
        let account = Account::Subscription(self.bastion.id.subscription().to_owned());
        let mut renewed = false;
        loop {
            let token = self.azure.token(audience, &account).await?;
            let sending = self.azure.http.fetch(request(token.secret.expose_secret())?);
            let reply = tokio::time::timeout(CREATE_TIMEOUT, sending).await.map_err(|_| {
                Failure::unreachable(format!("cannot {}: no answer within {CREATE_TIMEOUT:?}", self.action()))
            })?;
            let reply = reply.map_err(|error| Failure::from(error).on_the_way())?;
            if reply.status().is_success() {
                return Ok(reply);
            }
            if renewed || !matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Err(self.refused(&reply, &[token.secret.expose_secret()]));
            }
            self.azure.login.forget(audience, &account, &token).await;
            renewed = true;
        }
    }

    /// A TLS connection for [`Gateway::open`]. It needs no session, so it can be made while one is created.
    pub async fn dial(&self) -> Result<Stream, Failure> {
        let uri = built(Request::get(format!("https://{}/", self.host)).body(Bytes::new()))?.into_parts().0.uri;
        self.azure.http.connector().connect(&uri).await.map_err(Failure::on_the_way)
    }

    /// Binary messages carry the raw bytes. Bastion can still refuse at the first read, whose error wraps a [`Failure`].
    pub async fn open(&self, session: &Session, stream: Stream) -> Result<WebSocket, Failure> {
        let token = session.websocket_token.as_ref().unwrap_or(&session.auth_token).expose_secret();
        let escaped = path_segment(token);
        let node = path_segment(session.node_id.as_deref().unwrap_or_default());
        let path = match (self.bastion.pooled, &session.websocket_token) {
            (true, _) => format!("/omni/webtunnel/{escaped}"),
            (false, Some(_)) => format!("/webtunnelv2/{escaped}?X-Node-Id={node}"),
            (false, None) => format!("/webtunnel/{escaped}?X-Node-Id={node}"),
        };
        let secrets = [token, &escaped].map(SecretString::from);
        let action = self.action();
        let port = self.port;
        let explain = move |reply: &Response<Bytes>| {
            let refusal = Refusal::read(reply, &secrets.each_ref().map(ExposeSecret::expose_secret));
            Failure::unreachable(refusal.explain(&action, ROLES).message).with_hint(format!(
                "check that the machine is running, and that its network admits the Bastion's subnet on port {port}"
            ))
        };
        upgrade(stream, &self.host, &path, Box::new(explain)).await.map_err(|error| {
            let refusal = Failure::within(&error).cloned();
            refusal.unwrap_or_else(|| Failure::unreachable(format!("cannot {}: {error}", self.action())))
        })
    }

    pub async fn delete(&self, session: &Session) -> Result<(), Failure> {
        let token = session.auth_token.expose_secret();
        let escaped = path_segment(token);
        let mut request = Request::delete(format!("https://{}/api/tokens/{escaped}", self.host));
        if let Some(node) = session.node_id.as_deref().filter(|node| !node.is_empty()) {
            request = request.header("x-node-id", node);
        }
        let reply = send_with_retries(&self.azure.http, built(request.body(Bytes::new()))?).await?;
        if reply.status().is_success() || reply.status() == StatusCode::NOT_FOUND {
            return Ok(());
        }
        Err(Refusal::read(&reply, &[token, &escaped]).explain("end a Bastion session", ROLES))
    }

    fn refused(&self, reply: &Response<Bytes>, secrets: &[&str]) -> Failure {
        let failure = Refusal::read(reply, secrets).explain(&self.action(), ROLES);
        match reply.status() {
            StatusCode::TOO_MANY_REQUESTS => Failure { kind: FailureKind::Rejected, ..failure }
                .with_hint("the Bastion is full: add instances to it, or end some sessions"),
            _ => failure,
        }
    }

    fn action(&self) -> String {
        format!("open a tunnel to port {} of {}", self.port, self.target.name())
    }
}
