//! Gets one request to the API server: chooses its login, waits for the route, and tries again where that is harmless.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Response, StatusCode};
use hyper::body::Incoming;
use kreach_front::{Body, Capabilities, Carrier, LossNotifier, Reply, Request, SendError, Status};
use kreach_net::http::HttpError;
use kreach_net::{Backoff, Failure};
use kreach_os::awake;
use secrecy::SecretString;
use tokio::time::Instant;

use super::headers::{self, Login};
use super::reply::{Lost, WarmReply, Way};
use super::upgrade;
use crate::cluster::Cluster;

/// The API server takes 3 MiB, but passes more to a pod or a service. A body is held in case it is not accepted.
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_FOLLOWERS: usize = 50_000;
/// A watch's position expires in five minutes, and for some resources only the end of a slice renews it.
const SLICE: Duration = Duration::from_secs(90);
/// The first is short, since most often a connection had been closed and the next one works.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(1));
const ANONYMOUS: &str = "a request came with no login. With `tls: local`, a client's own certificate does not reach the \
    API server; use `--tls end-to-end` for that";

pub(super) struct WarmCarrier {
    pub cluster: Weak<Cluster>,
    pub secret: SecretString,
    pub explained_anonymity: Once,
}

#[async_trait]
impl Carrier for WarmCarrier {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "`tls: local`",
            alternative: "use `--tls end-to-end`",
            max_body_bytes: MAX_BODY_BYTES,
            max_followers: MAX_FOLLOWERS,
            streams: true,
            outlasts_outages: true,
        }
    }

    async fn send(&self, request: &Request, notifier: &LossNotifier) -> Result<Reply, SendError> {
        let cluster = self.cluster()?;
        let login = self.login(&cluster, request).await?;
        let mut reply = send_with_retries(&cluster, request, &login).await?;
        if let Some(renewed) = after_reply(&cluster, request, &login, reply.status).await? {
            reply = send_with_retries(&cluster, request, &renewed).await?;
        }
        let is_refused = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&reply.status);
        if is_refused && !request.headers.contains_key(AUTHORIZATION) {
            self.explained_anonymity.call_once(|| cluster.context().ui.warn(ANONYMOUS));
        }
        if reply.status == StatusCode::UNAUTHORIZED {
            notifier.notify_of_refused_login().await;
        }
        Ok(reply)
    }

    async fn upgrade(&self, _: &str, mut request: http::Request<Incoming>, notifier: &LossNotifier) -> Response<Body> {
        let client = hyper::upgrade::on(&mut request);
        let answered = async {
            let request = Request::read(request, self.capabilities()).await?;
            let asked = async {
                let cluster = self.cluster()?;
                let login = self.login(&cluster, &request).await?;
                let mut answer = upgrade::ask(&cluster, &request, &login).await?;
                if let Some(renewed) = after_reply(&cluster, &request, &login, answer.status()).await? {
                    answer = upgrade::ask(&cluster, &request, &renewed).await?;
                }
                Ok(answer)
            };
            match asked.await {
                Ok(answer) => Ok(upgrade::pass_on(answer, client, notifier.clone())),
                Err(error) => {
                    notifier.notify(&error).await;
                    Err(Status::of_error(&error, false))
                }
            }
        };
        answered.await.unwrap_or_else(|status| kreach_front::whole(status.to_response()))
    }

    fn slice_length(&self, _: Duration) -> Duration {
        SLICE
    }

    /// The secret does not expire, and each request gets the current credential in its place.
    async fn renew_token(&self, _: &mut HeaderMap) {}
}

impl WarmCarrier {
    fn cluster(&self) -> Result<Arc<Cluster>, SendError> {
        self.cluster.upgrade().ok_or_else(|| SendError::not_sent(Failure::rejected("the tunnel has been closed")))
    }

    async fn login(&self, cluster: &Cluster, request: &Request) -> Result<Login, SendError> {
        if !headers::holds_secret(&request.headers, &self.secret) {
            return Ok(Login::Clients);
        }
        let credential = cluster.awaited_credential(Instant::now() + cluster.route_timeout()).boxed().await;
        let none = || Failure::invalid(format!("the user of `{}` has no credential", cluster.name()));
        credential.and_then(|credential| credential.ok_or_else(none)).map(Login::Own).map_err(SendError::not_sent)
    }
}

/// Gives another login to try, if the API server has refused kreach's own. It has then not acted on the request.
async fn after_reply(
    cluster: &Cluster,
    request: &Request,
    login: &Login,
    status: StatusCode,
) -> Result<Option<Login>, SendError> {
    let Some(credential) = login.credential().filter(|_| !request.is_proxied()) else { return Ok(None) };
    if status != StatusCode::UNAUTHORIZED {
        cluster.renewals.accepted();
        return Ok(None);
    }
    // A command that was started early must not report what the proof is about to.
    drop(cluster.proving.read().await);
    Ok(cluster.replace_refused(credential).boxed().await.map_err(SendError::not_sent)?.map(Login::Own))
}

async fn send_with_retries(cluster: &Arc<Cluster>, request: &Request, login: &Login) -> Result<Reply, SendError> {
    let mut backoff = RETRIES;
    let mut deadline = Instant::now() + cluster.route_timeout();
    let mut has_failed = false;
    loop {
        let error = match attempt(cluster, request, login, deadline).await {
            Ok(reply) => return Ok(reply),
            Err(Lost::Route(error)) => return Err(error),
            Err(Lost::Connection(error)) => error,
        };
        tracing::debug!(progress = ?error.progress, "{}", error.failure);
        if !error.is_harmless(request.is_read()) || !error.may_pass() {
            return Err(error);
        }
        // The time that a slow reply took was no outage.
        if !std::mem::replace(&mut has_failed, true) {
            deadline = Instant::now() + cluster.route_timeout();
        }
        if awake::timeout_at(deadline, backoff.wait()).await.is_none() {
            return Err(SendError { failure: cluster.overdue(error.failure), ..error });
        }
    }
}

async fn attempt(cluster: &Arc<Cluster>, request: &Request, login: &Login, deadline: Instant) -> Result<Reply, Lost> {
    let not_sent = |failure| Lost::Route(SendError::not_sent(failure));
    let server = cluster.awaited_server(deadline).boxed().await.map_err(not_sent)?;
    let mut addressed = headers::address(request, &server, login).map_err(not_sent)?;
    headers::remove_hop_by_hop(addressed.headers_mut());
    let lease = cluster.lease(login.credential(), deadline).await.map_err(not_sent)?;
    if !request.is_read() && !lease.confirm().await {
        return Err(Lost::Connection(SendError::not_sent(cluster.silence())));
    }

    let mut way = Way::new(cluster.clone(), login.clone(), lease.state(), request);
    let response = match way.unless_lost(lease.send(addressed)).await? {
        Ok(response) => response,
        Err(HttpError::NotSent(failure)) => return Err(Lost::Connection(SendError::not_sent(cluster.blame(failure)))),
        Err(HttpError::Interrupted(failure)) => return Err(way.interrupted(failure)),
    };
    WarmReply::begin(response, way).await
}
