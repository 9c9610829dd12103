//! Ends a client's TLS, and sorts each request into upgraded, followed or passed through.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::UPGRADE;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kreach_input::Ui;
use kreach_net::{Dial, Failure, FailureKind, Stream, Target};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::carrier::{Capabilities, Carrier, Piece, Reply, Request};
use crate::follower::Follower;
use crate::identity::LocalIdentity;
use crate::notifier::{self, LossNotifier};
use crate::query::Query;
use crate::response::{self, Body, ResponseSender};
use crate::status::Status;
use crate::{logs, watch};

/// Dialling its identity's host gives a stream that it serves.
#[derive(Clone)]
pub struct Front {
    host: Arc<str>,
    tls: TlsAcceptor,
    carrier: Arc<dyn Carrier>,
    ui: Arc<dyn Ui>,
    followers: Arc<Semaphore>,
}

#[async_trait]
impl Dial for Front {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        if *target.host() != *self.host {
            return Err(Failure::rejected(format!("it leads only to the API server, not to {target}")));
        }
        let front = self.clone();
        Ok(notifier::stream_to(async move |stream, notifier| {
            let Ok(stream) = front.tls.accept(stream).await else { return };
            let service = service_fn(|request| front.clone().answer(request, notifier.clone()));
            let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            let _ = connection.with_upgrades().await;
        }))
    }
}

impl Front {
    pub fn new(identity: &LocalIdentity, carrier: Arc<dyn Carrier>, ui: Arc<dyn Ui>) -> Result<Self, Failure> {
        let followers = Arc::new(Semaphore::new(carrier.capabilities().max_followers));
        Ok(Self { host: identity.host.as_str().into(), tls: identity.server_config()?.into(), carrier, ui, followers })
    }

    /// An error aborts the connection.
    async fn answer(self, request: http::Request<Incoming>, notifier: LossNotifier) -> Result<Response<Body>, Failure> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let query = Query::parse(&path);
        if let Some(what) = needs_a_byte_stream(&query, request.headers().contains_key(UPGRADE)) {
            return Ok(self.carrier.upgrade(what, request, &notifier).await);
        }
        let (head, body) = request.into_parts();
        let capabilities = self.carrier.capabilities();
        let plan = watch::Plan::of(&query);
        if head.method == Method::GET && (plan.is_some() || logs::is_followed(&query)) {
            let Ok(place) = self.followers.try_acquire_owned() else {
                let Capabilities { name, max_followers, .. } = capabilities;
                let cause = format!("{name} carries at most {max_followers} watches and followed logs at once");
                return Ok(refuse(&Status::new(StatusCode::TOO_MANY_REQUESTS, cause)));
            };
            let follower = Follower::new(self.carrier, self.ui, notifier, head.headers);
            return response::respond(async move |response| {
                let _place = place;
                match plan {
                    Some(plan) => watch::follow(follower, plan, response).await,
                    None => logs::follow(follower, query, response).await,
                }
            })
            .await;
        }
        let body = match read_body(body, capabilities).await? {
            Ok(body) => body,
            Err(status) => return Ok(refuse(&status)),
        };
        let request = Request { method: head.method, path, headers: head.headers, body, slice: None };
        self.pass_through(request, notifier).await
    }

    async fn pass_through(&self, request: Request, notifier: LossNotifier) -> Result<Response<Body>, Failure> {
        match self.carrier.send(&request, &notifier).await {
            Ok(mut reply) => match reply.body.take_if_complete() {
                Some(body) => Ok(response::whole(reply.respond_with(body))),
                None => response::respond(|response| pass_on(reply, response, notifier)).await,
            },
            Err(error) => {
                // If a write may have been made, the client must see the error, since only it knows what was changing.
                if error.is_harmless(request.is_read()) {
                    notifier.notify(&error).await;
                }
                Ok(refuse(&Status::of_error(&error, request.is_read())))
            }
        }
    }
}

fn needs_a_byte_stream(query: &Query, upgrades: bool) -> Option<&'static str> {
    match query.resource().as_ref().and_then(|resource| resource.pod_subresource()) {
        Some("exec") => Some("exec"),
        Some("attach") => Some("attach"),
        Some("portforward") => Some("port-forward"),
        _ => upgrades.then_some("a protocol upgrade"),
    }
}

/// A body that is too large is still read to its end, or the client would see a broken pipe instead of the reason.
async fn read_body(mut body: Incoming, capabilities: Capabilities) -> Result<Result<Bytes, Status>, Failure> {
    let Capabilities { name, alternative, max_body_bytes, .. } = capabilities;
    match Limited::new(&mut body, max_body_bytes).collect().await {
        Ok(whole) => Ok(Ok(whole.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => {
            while let Some(Ok(_)) = body.frame().await {}
            let cause = format!("{name} carries requests of at most {} MiB; {alternative}", max_body_bytes >> 20);
            Ok(Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, cause)))
        }
        Err(error) => Err(Failure::rejected(format!("the request broke off: {error}"))),
    }
}

/// The rest of a reply that is too large or too slow to wait for.
async fn pass_on(mut reply: Reply, mut response: ResponseSender, notifier: LossNotifier) -> Result<(), Failure> {
    response.open(reply.respond_with(()));
    loop {
        match reply.body.next().await {
            Ok(Piece::Data(data)) => response.send(data).await,
            Ok(Piece::End(_)) => return Ok(()),
            Err(mut error) => {
                // Only this reply is lost: the route may well be fine.
                error.failure.kind = FailureKind::Rejected;
                notifier.notify(&error).await;
                return Err(error.failure);
            }
        }
    }
}

fn refuse(status: &Status) -> Response<Body> {
    response::whole(status.to_response())
}
