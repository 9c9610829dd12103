//! What every stand-in needs from an HTTP server.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::Future;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::Lab;

/// A whole request. `hyper::upgrade::on` works on it.
pub type Request = http::Request<Bytes>;
pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;
pub type Response = http::Response<Body>;
// These two are boxed, so that hyper and tokio are not compiled again for each stand-in.
pub(crate) type Handler = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;
type Connections = Box<dyn Fn(TcpStream) -> BoxFuture<'static, Result<()>> + Send>;

/// A listening socket. Dropping it closes the socket and its connections.
pub struct Server {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Runs `serve` for each TCP connection.
    pub fn tcp<F>(lab: &Lab, ip: Ipv4Addr, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::listen(lab, ip, Box::new(move |stream| Box::pin(serve(stream))))
    }

    fn listen(lab: &Lab, ip: Ipv4Addr, serve: Connections) -> Result<Self> {
        let _runtime = lab.runtime().enter();
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind((ip, 0).into())?;
        let listener = socket.listen(4096)?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let _ = stream.set_nodelay(true);
                connections.spawn(serve(stream));
            }
        });
        Ok(Self { address, _task: AbortOnDropHandle::new(task) })
    }

    /// A private server that sends back what it gets.
    pub fn echo(lab: &Lab) -> Result<Self> {
        Self::tcp(lab, Ipv4Addr::LOCALHOST, |mut stream| async move {
            let (mut reader, mut writer) = stream.split();
            Ok(tokio::io::copy(&mut reader, &mut writer).await.map(drop)?)
        })
    }

    /// Serves HTTP/1.1, over TLS if given.
    pub fn http<H, F>(lab: &Lab, ip: Ipv4Addr, tls: Option<Arc<ServerConfig>>, handler: H) -> Result<Self>
    where
        H: Fn(Request) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        Self::http_with(lab, ip, tls, self::handler(handler))
    }

    fn http_with(lab: &Lab, ip: Ipv4Addr, tls: Option<Arc<ServerConfig>>, handler: Handler) -> Result<Self> {
        Self::tcp(lab, ip, move |stream| {
            let tls = tls.clone();
            let handler = handler.clone();
            async move {
                match tls {
                    Some(tls) => serve_http(TlsAcceptor::from(tls).accept(stream).await?, handler).await,
                    None => serve_http(stream, handler).await,
                }
            }
        })
    }

    /// Serves HTTPS on the public address, with a certificate that every laptop trusts.
    pub fn public<H, F>(lab: &Lab, handler: H) -> Result<Self>
    where
        H: Fn(Request) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let certificate = lab.authority().server(&[&lab.public_address().to_string()])?;
        Self::http(lab, lab.public_address(), Some(certificate.server_config(None)?), handler)
    }

    pub fn https_url(&self) -> String {
        format!("https://{}", self.address)
    }
}

pub(crate) fn handler<F>(answer: impl Fn(Request) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Response> + Send + 'static,
{
    Arc::new(move |request| Box::pin(answer(request)))
}

pub(crate) async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    handler: Handler,
) -> Result<()> {
    let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
        let handler = handler.clone();
        async move {
            let (head, body) = request.into_parts();
            Ok::<_, hyper::Error>(handler(Request::from_parts(head, body.collect().await?.to_bytes())).await)
        }
    });
    Ok(hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await?)
}

pub fn reply(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never: Infallible| match never {}).boxed_unsync());
    *response.status_mut() = status.try_into().unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}

pub fn json(status: u16, body: &serde_json::Value) -> Response {
    reply(status, "application/json", body.to_string())
}

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// The fields of a form, or of a query.
pub fn pairs(encoded: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

pub fn query(request: &Request) -> HashMap<String, String> {
    pairs(request.uri().query().unwrap_or_default().as_bytes())
}

pub fn with_headers<const N: usize>(mut response: Response, headers: [(&'static str, &str); N]) -> Response {
    for (name, value) in headers {
        response.headers_mut().extend(value.parse().map(|value| (http::HeaderName::from_static(name), value)));
    }
    response
}

/// Sends a request on to a plain HTTP server, and returns its reply as it comes.
pub async fn forward(request: Request, to: SocketAddr) -> Result<Response> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(to).await?)).await?;
    tokio::spawn(connection);
    let response = sender.send_request(request.map(Full::new)).await?;
    Ok(response.map(|body| body.map_err(std::io::Error::other).boxed_unsync()))
}
