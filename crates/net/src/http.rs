//! A pooled HTTP/1.1 client over any [`Dial`]. It never resends a request that may have left; callers decide that.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;

use tokio_util::task::AbortOnDropHandle;

use crate::{Dial, Failure, Opaque, Stream, Target, causes, tls};

/// The largest reply that [`HttpClient::fetch`] holds in memory.
pub const MAX_REPLY_BYTES: usize = 64 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// Short, because a NAT or a frozen Lambda forgets idle connections without telling anyone.
const OPENED_AHEAD_FOR: Duration = Duration::from_secs(5);
const POOL_IDLE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, thiserror::Error)]
pub enum HttpError {
    /// No byte of the request left this machine.
    #[error(transparent)]
    NotSent(Failure),
    /// The server may have acted on the request.
    #[error(transparent)]
    Interrupted(Failure),
}

impl From<HttpError> for Failure {
    fn from(error: HttpError) -> Self {
        let (HttpError::NotSent(failure) | HttpError::Interrupted(failure)) = error;
        failure
    }
}

/// Opens connections for URLs: TLS for `https` and `wss`, else plain. It is also a connector for hyper's client.
#[derive(Clone)]
pub struct Connector {
    dial: Arc<dyn Dial>,
    tls: Opaque<Arc<ClientConfig>>,
    server_name: Option<String>,
    opened_ahead: Arc<Mutex<Vec<OpenedAhead>>>,
}

struct OpenedAhead {
    target: Target,
    started: Instant,
    opening: AbortOnDropHandle<Result<Stream, Failure>>,
}

impl Connector {
    pub fn new(dial: Arc<dyn Dial>, tls: ClientConfig) -> Self {
        Self { dial, tls: Opaque::new(Arc::new(tls)), server_name: None, opened_ahead: Arc::default() }
    }

    /// Verifies the certificate against this name instead of the URL's host.
    #[must_use]
    pub fn with_server_name(mut self, name: Option<String>) -> Self {
        self.server_name = name;
        self
    }

    /// Starts a connection for a request that cannot be sent yet, such as one that waits for its token. The next
    /// connection to that server is this one.
    pub fn open_ahead(&self, url: &str) {
        let Some((uri, target)) = url.parse::<Uri>().ok().zip(Target::of_url(url).ok()) else { return };
        let connector = Self { opened_ahead: Arc::default(), ..self.clone() };
        let opening = AbortOnDropHandle::new(tokio::spawn(async move { connector.connect_anew(&uri).await }));
        self.openings().push(OpenedAhead { target, started: Instant::now(), opening });
    }

    pub fn connect<'a>(&'a self, uri: &'a Uri) -> BoxFuture<'a, Result<Stream, Failure>> {
        Box::pin(async move {
            let target = Target::of_url(&uri.to_string())?;
            let ahead = self.openings().extract_if(.., |ahead| ahead.target == target).next();
            if let Some(ahead) = ahead
                && let Ok(opened) = ahead.opening.await
            {
                return opened;
            }
            self.connect_anew(uri).await
        })
    }

    /// Only those so young that their servers will not have closed them.
    fn openings(&self) -> MutexGuard<'_, Vec<OpenedAhead>> {
        let mut openings = self.opened_ahead.lock().unwrap_or_else(PoisonError::into_inner);
        openings.retain(|ahead| ahead.started.elapsed() < OPENED_AHEAD_FOR);
        openings
    }

    async fn connect_anew(&self, uri: &Uri) -> Result<Stream, Failure> {
        let target = Target::of_url(&uri.to_string())?;
        let stream = self.dial.dial(&target).await?;
        if matches!(uri.scheme_str(), Some("http" | "ws")) {
            return Ok(stream);
        }
        let name = self.server_name.as_deref().unwrap_or(target.host());
        Ok(Box::new(tls::connect(Arc::clone(&self.tls), name, stream).await?))
    }
}

#[derive(Clone)]
pub struct HttpClient {
    connector: Connector,
    pool: Opaque<Client<Connector, Full<Bytes>>>,
}

impl HttpClient {
    pub fn new(connector: Connector) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_IDLE);
        Self { pool: Opaque::new(builder.build(connector.clone())), connector }
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// Returns once the reply's head has come; the caller reads the body and sets any deadline.
    pub fn send(&self, mut request: Request<Bytes>) -> BoxFuture<'_, Result<Response<Incoming>, HttpError>> {
        Box::pin(async move {
            let host = host_of(&request);
            let agent = http::HeaderValue::from_static(concat!("kreach/", env!("CARGO_PKG_VERSION")));
            request.headers_mut().entry(http::header::USER_AGENT).or_insert(agent);
            self.pool.request(request.map(Full::new)).await.map_err(|error| {
                let failure = Failure::within(&error).cloned().unwrap_or_else(|| {
                    Failure::unreachable(format!("the request to {host} failed: {}", causes(&error)))
                });
                if error.is_connect() { HttpError::NotSent(failure) } else { HttpError::Interrupted(failure) }
            })
        })
    }

    /// Returns the whole reply, whatever its status, within a minute.
    pub fn fetch(&self, request: Request<Bytes>) -> BoxFuture<'_, Result<Response<Bytes>, HttpError>> {
        Box::pin(async move {
            let host = host_of(&request);
            let exchange = async { read_whole(self.send(request).await?, &host).await };
            tokio::time::timeout(FETCH_TIMEOUT, exchange).await.unwrap_or_else(|_| {
                Err(HttpError::Interrupted(Failure::unreachable(format!(
                    "{host} did not answer within {FETCH_TIMEOUT:?}"
                ))))
            })
        })
    }
}

/// Collects a reply from `host` of at most [`MAX_REPLY_BYTES`].
pub async fn read_whole(reply: Response<Incoming>, host: &str) -> Result<Response<Bytes>, HttpError> {
    let (head, body) = reply.into_parts();
    match Limited::new(body, MAX_REPLY_BYTES).collect().await {
        Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
        Err(error) => Err(HttpError::Interrupted(if error.is::<LengthLimitError>() {
            Failure::invalid(format!("the reply from {host} is larger than {} MiB", MAX_REPLY_BYTES >> 20))
        } else {
            Failure::unreachable(format!("the reply from {host} was cut short: {}", causes(&*error)))
        })),
    }
}

/// Messages name only the host, because a path or query may be secret.
fn host_of(request: &Request<Bytes>) -> String {
    request.uri().host().unwrap_or("the server").to_owned()
}

impl tower_service::Service<Uri> for Connector {
    type Response = HyperStream;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<HyperStream, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move { Ok(HyperStream(TokioIo::new(connector.connect(&uri).await?))) })
    }
}

/// A [`Stream`] with the traits that hyper's client asks for.
pub struct HyperStream(TokioIo<Stream>);

impl Connection for HyperStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl hyper::rt::Read for HyperStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: hyper::rt::ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl hyper::rt::Write for HyperStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
