//! Ends a client's TLS, and sorts each request into upgraded, followed or passed through.

use std::sync::Arc;

use async_trait::async_trait;
use http::header::UPGRADE;
use http::{Method, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kreach_input::Ui;
use kreach_net::{Dial, Failure, FailureKind, Stream, Target};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use crate::carrier::{Capabilities, Carrier, Piece, Reply, Request, path_of};
use crate::follower::Follower;
use crate::identity::LocalIdentity;
use crate::notifier::{self, LossNotifier};
use crate::query::Query;
use crate::response::{self, Body, ResponseSender};
use crate::send_error::SendError;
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
            let stream = match front.tls.accept(stream).into_fallible().await {
                Ok(stream) => stream,
                Err((error, _held_open)) => return report_distrust(&error, &notifier).await,
            };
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
        let query = Query::parse(path_of(request.uri()));
        if let Some(what) = needs_a_byte_stream(&query, request.headers().contains_key(UPGRADE)) {
            return Ok(self.carrier.upgrade(what, request, &notifier).await);
        }
        let capabilities = self.carrier.capabilities();
        let plan = watch::Plan::of(&query);
        if request.method() == Method::GET && (plan.is_some() || logs::is_followed(&query)) {
            let Ok(place) = self.followers.try_acquire_owned() else {
                let Capabilities { name, max_followers, .. } = capabilities;
                let cause = format!("{name} carries at most {max_followers} watches and followed logs at once");
                return Ok(refuse(&Status::new(StatusCode::TOO_MANY_REQUESTS, cause)));
            };
            let follower = Follower::new(self.carrier, self.ui, notifier, request.into_parts().0.headers);
            return response::respond(async move |response| {
                let _place = place;
                match plan {
                    Some(plan) => watch::follow(follower, plan, response).await,
                    None => logs::follow(follower, query, response).await,
                }
            })
            .await;
        }
        match Request::read(request, capabilities).await {
            Ok(request) => self.pass_through(request, notifier).await,
            Err(status) => Ok(refuse(&status)),
        }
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

/// The client's own error does not say whose certificate it was.
async fn report_distrust(error: &std::io::Error, notifier: &LossNotifier) {
    if let Some(rustls::Error::AlertReceived(_)) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
        let failure = Failure::rejected("a client does not trust the certificate of kreach's local front")
            .with_hint("let it take the certificate authority from the kubeconfig, or use `--tls end-to-end`");
        notifier.notify(&SendError::not_sent(failure)).await;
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
