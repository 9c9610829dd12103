//! The local stand-in for the API server: ends TLS, and sorts each request into refused, followed or passed through.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::UPGRADE;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kreach_net::{Dial, Failure, Stream, Target};
use kreach_relay::wire::{MAX_BODY_BYTES, Request};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::carrier::Carrier;
use super::follower::Follower;
use super::herald::{self, Herald};
use super::outlet::{self, Body, Outlet};
use super::query::Query;
use super::relay::is_read;
use super::reply::{Piece, Reply};
use super::status::Status;
use super::{logs, watch};

/// Each is an invocation that runs, and costs, all the time.
const MAX_FOLLOWERS: usize = 256;

#[derive(Clone)]
pub(super) struct Server {
    tls: TlsAcceptor,
    carrier: Arc<Carrier>,
    followers: Arc<Semaphore>,
}

#[async_trait]
impl Dial for Server {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        if target.host() != self.carrier.facade.identity.host {
            return Err(Failure::rejected(format!("it leads only to the API server, not to {target}")));
        }
        let server = self.clone();
        Ok(herald::stream_to(async move |stream, herald| {
            let Ok(stream) = server.tls.accept(stream).await else { return };
            let service = service_fn(|request| server.clone().answer(request, herald.clone()));
            let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        }))
    }
}

impl Server {
    pub(super) fn new(carrier: Carrier) -> Result<Self, Failure> {
        let tls = carrier.facade.identity.server_config()?.into();
        Ok(Self { tls, carrier: Arc::new(carrier), followers: Arc::new(Semaphore::new(MAX_FOLLOWERS)) })
    }

    /// An error aborts the connection.
    async fn answer(self, request: http::Request<Incoming>, herald: Herald) -> Result<Response<Body>, Failure> {
        let (head, body) = request.into_parts();
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let query = Query::parse(path);
        if let Some(what) = needs_a_byte_stream(&query, head.headers.contains_key(UPGRADE)) {
            return Ok(refuse(&Status::needs_a_byte_stream(what)));
        }
        let plan = watch::Plan::of(&query);
        if head.method == http::Method::GET && (plan.is_some() || logs::is_followed(&query)) {
            let Ok(place) = self.followers.try_acquire_owned() else {
                let cause = format!("a `lambda` hop carries at most {MAX_FOLLOWERS} watches and followed logs at once");
                return Ok(refuse(&Status::new(StatusCode::TOO_MANY_REQUESTS, cause)));
            };
            let follower = Follower::new(self.carrier, herald, head.headers);
            return outlet::respond(async move |outlet| {
                let _place = place;
                match plan {
                    Some(plan) => watch::follow(follower, plan, outlet).await,
                    None => logs::follow(follower, query, outlet).await,
                }
            })
            .await;
        }
        let body = match read_body(body).await? {
            Ok(body) => body,
            Err(status) => return Ok(refuse(&status)),
        };
        let (method, path, headers) = (head.method.to_string(), path.to_owned(), (&head.headers).into());
        self.pass_through(Request { method, path, headers, body, ..Request::default() }, herald).await
    }

    async fn pass_through(&self, request: Request, herald: Herald) -> Result<Response<Body>, Failure> {
        let is_read = is_read(&request);
        match self.carrier.send(&request, &herald).await {
            Ok(reply) => match reply.into_complete() {
                Ok(response) => Ok(outlet::whole(response)),
                Err(reply) => outlet::respond(|outlet| pass_on(*reply, outlet, herald)).await,
            },
            Err(setback) => {
                // A write of unknown fate is the client's to report: it knows what it was changing.
                if setback.is_harmless(is_read) {
                    herald.forewarn(&setback).await;
                }
                Ok(refuse(&Status::of_setback(&setback, is_read)))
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
async fn read_body(mut body: Incoming) -> Result<Result<Bytes, Status>, Failure> {
    match Limited::new(&mut body, MAX_BODY_BYTES).collect().await {
        Ok(whole) => Ok(Ok(whole.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => {
            while let Some(Ok(_)) = body.frame().await {}
            let cause =
                format!("a `lambda` hop carries requests of at most {} MiB; use an `ssm` hop", MAX_BODY_BYTES >> 20);
            Ok(Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, cause)))
        }
        Err(error) => Err(Failure::rejected(format!("the request broke off: {error}"))),
    }
}

/// The rest of a reply that is too large or too slow to wait for.
async fn pass_on(mut reply: Reply, mut outlet: Outlet, herald: Herald) -> Result<(), Failure> {
    outlet.open(reply.respond_with(()));
    loop {
        match reply.next().await {
            Ok(Piece::Data(data)) => outlet.send(data).await,
            Ok(Piece::End(_)) => return Ok(()),
            Err(mut setback) => {
                // Only this reply is lost: the route may well be fine.
                setback.failure.kind = kreach_net::FailureKind::Rejected;
                herald.forewarn(&setback).await;
                return Err(setback.failure);
            }
        }
    }
}

fn refuse(status: &Status) -> Response<Body> {
    outlet::whole(status.to_response())
}
