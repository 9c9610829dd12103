//! Asks the API server whether it accepts a credential, and whose it is.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Builder;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use kreach_net::http::{MAX_REPLY_BYTES, read_whole};
use kreach_net::{Dial, Failure, Io, Stream, causes, tls};
use kreach_upstream::{Lease, to_origin_form};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{ApiServer, Cluster, Credential};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const WHO_AM_I: &str = r#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;

/// Who the cluster says the caller is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub username: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

pub(super) enum Login {
    /// A cluster before 1.28 does not say who the caller is.
    Accepted(Option<Identity>),
    /// It answered 401.
    Refused,
}

/// A connection on which TLS has been set up.
pub(super) enum Channel {
    /// It is closed after one request.
    Own(Stream),
    Warm(Lease),
}

impl Channel {
    pub(super) fn of(stream: impl Io + 'static) -> Self {
        Self::Own(Box::new(stream))
    }

    async fn fetch(self, request: Request<Bytes>, server: &ApiServer) -> Result<Response<Bytes>, Failure> {
        match self {
            Self::Own(stream) => {
                let broken = |error| Failure::unreachable(format!("the API server hung up: {}", causes(&error)));
                let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
                let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
                let reply = sender.send_request(to_origin_form(request).map(Full::new)).await.map_err(broken)?;
                Ok(read_whole(reply, server.target.host()).await?)
            }
            Self::Warm(lease) => {
                let (head, mut body) = lease.send(request).await?.into_parts();
                let mut whole = Vec::new();
                while let Some(data) = body.next().await?.filter(|_| whole.len() < MAX_REPLY_BYTES) {
                    whole.extend_from_slice(&data);
                }
                Ok(Response::from_parts(head, whole.into()))
            }
        }
    }
}

impl Cluster {
    /// Over a new connection.
    pub(super) async fn log_in(&self, server: &ApiServer, credential: &Credential) -> Result<Login, Failure> {
        let config = server.tls(Some(credential))?.into();
        let secured = tls::connect(config, server.certificate_name(), self.dial(&server.target).await?).await?;
        self.log_in_over(Channel::of(secured), server, credential).await
    }

    pub(super) async fn log_in_over(
        &self,
        channel: Channel,
        server: &ApiServer,
        credential: &Credential,
    ) -> Result<Login, Failure> {
        let asked = timeout(LOGIN_TIMEOUT, who_am_i(channel, server, credential)).await;
        let login = asked.unwrap_or_else(|_| Err(Failure::unreachable("the API server does not answer")))?;
        if let Login::Accepted(_) = login {
            self.renewals.accepted();
        }
        Ok(login)
    }
}

/// Adds the user's token and `as` keys.
pub(crate) fn logged_in(mut request: Builder, server: &ApiServer, credential: Option<&Credential>) -> Builder {
    if let Some(token) = credential.and_then(|credential| credential.token.as_ref()) {
        request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
    }
    for (name, value) in server.impersonation.headers() {
        request = request.header(name, value);
    }
    request
}

async fn who_am_i(channel: Channel, server: &ApiServer, credential: &Credential) -> Result<Login, Failure> {
    let invalid = |_| Failure::invalid("the token or the server's URL holds a character that HTTP does not allow");
    let url = format!("{}/apis/authentication.k8s.io/v1/selfsubjectreviews", server.url);
    let request = logged_in(Request::post(url).header(CONTENT_TYPE, "application/json"), server, Some(credential));
    let request = request.body(Bytes::from_static(WHO_AM_I.as_bytes())).map_err(invalid)?;
    let reply = channel.fetch(request, server).await?;
    match reply.status() {
        StatusCode::UNAUTHORIZED => Ok(Login::Refused),
        StatusCode::FORBIDDEN if !server.impersonation.headers().is_empty() => {
            Err(Failure::denied("the API server does not let this user impersonate another (403)")
                .with_hint("remove `as` from the kubeconfig's user, or grant the `impersonate` verb"))
        }
        status if status.is_server_error() => Err(Failure::unreachable(format!("the API server answered {status}"))),
        _ => {
            let mut review: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
            let user = review.pointer_mut("/status/userInfo");
            Ok(Login::Accepted(user.and_then(|user| serde_json::from_value(user.take()).ok())))
        }
    }
}
