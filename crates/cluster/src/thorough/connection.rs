//! One HTTP/1.1 connection over the route, which is never replaced, so that a probe sees what becomes of it.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use kreach_net::{Dial, Failure, causes, tls};
use kreach_upstream::to_origin_form;
use tokio_util::task::AbortOnDropHandle;

use crate::Cluster;
use crate::cluster::logged_in;

pub(super) struct Connection<'a> {
    cluster: &'a Cluster,
    sender: http1::SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl<'a> Connection<'a> {
    pub(super) async fn open(cluster: &'a Cluster) -> Result<Self, Failure> {
        let (server, credential) = tokio::try_join!(cluster.server(), cluster.credential())?;
        let config = server.tls(credential.as_ref())?.into();
        let stream = tls::connect(config, server.certificate_name(), cluster.dial(&server.target).await?).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
        Ok(Self { cluster, sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub(super) async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Response<Incoming>, Failure> {
        let (server, credential) = tokio::try_join!(self.cluster.server(), self.cluster.credential())?;
        let request = Request::builder().method(method).uri(format!("{}{path}", server.url));
        let request = logged_in(request.header(CONTENT_TYPE, "application/json"), &server, credential.as_ref());
        let request = request.body(Full::new(body)).map_err(|_| Failure::invalid("the request cannot be written"))?;
        self.sender.ready().await.map_err(broken)?;
        self.sender.send_request(to_origin_form(request)).await.map_err(broken)
    }

    /// Fails with `Denied` if the API server turns the user away.
    pub(super) async fn fetch(&mut self, method: Method, path: &str, body: Bytes) -> Result<Bytes, Failure> {
        let reply = accepted(self.send(method, path, body).await?)?;
        Ok(reply.into_body().collect().await.map_err(broken)?.to_bytes())
    }

    pub(super) async fn get(&mut self, path: &str) -> Result<Bytes, Failure> {
        self.fetch(Method::GET, path, Bytes::new()).await
    }
}

pub(super) fn accepted(reply: Response<Incoming>) -> Result<Response<Incoming>, Failure> {
    match reply.status().as_u16() {
        200..300 => Ok(reply),
        status @ (401 | 403) => Err(Failure::denied(format!("the API server answered {status}"))),
        status => Err(Failure::rejected(format!("the API server answered {status}"))),
    }
}

pub(super) fn broken(error: hyper::Error) -> Failure {
    Failure::unreachable(format!("the connection broke: {}", causes(&error)))
}
