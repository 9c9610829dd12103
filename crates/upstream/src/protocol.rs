//! One interface over HTTP/2 and, for a proxy in front of an API server that lacks it, HTTP/1.1.

use std::pin::Pin;

use bytes::Bytes;
use h2::{PingPong, Reason, RecvStream};
use http::header::HOST;
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use kreach_net::http::HttpError;
use kreach_net::{Failure, Stream, causes};

/// What one reply may have in flight, and so the most that is held for a client that has stopped reading.
const STREAM_WINDOW: u32 = 4 << 20;
/// So large that replies which nobody reads never stall the others. Go's client has the same.
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_FRAME_BYTES: u32 = 256 << 10;
/// The API server's default, which is assumed until it has sent its own.
const ASSUMED_STREAMS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http2,
    Http1,
}

impl Protocol {
    /// What to offer in the TLS handshake.
    pub fn offers() -> Vec<Vec<u8>> {
        vec![b"h2".to_vec(), b"http/1.1".to_vec()]
    }

    pub fn agreed(alpn: Option<&[u8]>) -> Self {
        if alpn == Some(b"h2") { Self::Http2 } else { Self::Http1 }
    }
}

pub(crate) enum Sender {
    Http2(h2::client::SendRequest<Bytes>),
    Http1(tokio::sync::Mutex<http1::SendRequest<Full<Bytes>>>),
}

pub(crate) struct Handshake {
    pub sender: Sender,
    /// Moves the connection's bytes. It gives whether the connection ended in good order.
    pub driver: Pin<Box<dyn Future<Output = bool> + Send>>,
    pub pings: Option<PingPong>,
}

/// Waits for nothing from the server.
pub(crate) async fn handshake(stream: Stream, protocol: Protocol) -> Result<Handshake, Failure> {
    if protocol == Protocol::Http1 {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(|error| broken(&error))?;
        let driver = Box::pin(async { driver.await.is_ok() });
        return Ok(Handshake { sender: Sender::Http1(sender.into()), driver, pings: None });
    }
    let mut builder = h2::client::Builder::new();
    builder
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .initial_max_send_streams(ASSUMED_STREAMS)
        .enable_push(false);
    let (sender, mut driver) = builder.handshake(stream).await.map_err(|error| broken(&error))?;
    let pings = driver.ping_pong();
    Ok(Handshake { sender: Sender::Http2(sender), driver: Box::pin(async { driver.await.is_ok() }), pings })
}

impl Sender {
    /// How many requests it can carry at once.
    pub(crate) fn capacity(&self) -> usize {
        match self {
            Self::Http2(sender) => sender.current_max_send_streams(),
            Self::Http1(_) => 1,
        }
    }

    /// `request` has a whole URL.
    pub(crate) async fn send(&self, request: Request<Bytes>) -> Result<Response<Receiver>, HttpError> {
        match self {
            Self::Http2(sender) => send_http2(sender.clone(), request).await,
            Self::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await.map_err(|error| HttpError::NotSent(broken(&error)))?;
                match sender.try_send_request(to_origin_form(request).map(Full::new)).await {
                    Ok(response) => Ok(response.map(Receiver::Http1)),
                    Err(error) if error.message().is_some() => Err(HttpError::NotSent(broken(error.error()))),
                    Err(error) => Err(HttpError::Interrupted(broken(error.error()))),
                }
            }
        }
    }
}

async fn send_http2(
    sender: h2::client::SendRequest<Bytes>,
    request: Request<Bytes>,
) -> Result<Response<Receiver>, HttpError> {
    let not_sent = |error| HttpError::NotSent(broken(&error));
    let (mut head, body) = request.into_parts();
    head.version = Version::HTTP_2;
    let mut sender = sender.ready().await.map_err(not_sent)?;
    let (response, mut upload) =
        sender.send_request(Request::from_parts(head, ()), body.is_empty()).map_err(not_sent)?;
    if !body.is_empty() {
        // If the stream has failed, the response says how.
        let _ = upload.send_data(body, true);
    }
    match response.await {
        Ok(response) => Ok(response.map(Receiver::Http2)),
        Err(error) if was_not_processed(&error) => Err(not_sent(error)),
        Err(error) => Err(HttpError::Interrupted(stream_failure(&error))),
    }
}

/// RFC 9113, 8.7. h2 gives a server's GOAWAY only to the streams after the last one that it processed.
fn was_not_processed(error: &h2::Error) -> bool {
    let proof = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(proof)
}

/// As HTTP/1.1 writes a request: with the host in a header, and only the path in the first line.
pub fn to_origin_form<B>(mut request: Request<B>) -> Request<B> {
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().insert(HOST, host);
    }
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    request
}

pub(crate) enum Receiver {
    Http2(RecvStream),
    Http1(Incoming),
}

impl Receiver {
    /// `None` only if the server finished the reply. May be cancelled.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        match self {
            Self::Http2(stream) => {
                let data = stream.data().await.transpose().map_err(|error| stream_failure(&error))?;
                let _ = stream.flow_control().release_capacity(data.as_ref().map_or(0, Bytes::len));
                Ok(data)
            }
            Self::Http1(body) => {
                let frame = body.frame().await.transpose().map_err(|error| broken(&error))?;
                // Trailers come last.
                Ok(frame.and_then(|frame| frame.into_data().ok()))
            }
        }
    }
}

fn stream_failure(error: &h2::Error) -> Failure {
    if error.is_reset() && error.is_remote() {
        return Failure::rejected(format!("the API server gave up on the request: {error}"));
    }
    broken(error)
}

fn broken(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::unreachable(format!("the connection to the API server broke: {}", causes(error)))
}
