//! What the front needs from whatever takes requests to the API server.

use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, Response, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use kreach_net::Failure;
use tokio::time::Instant;

use crate::notifier::LossNotifier;
use crate::query::Query;
use crate::response::Body;
use crate::send_error::{Progress, SendError};
use crate::status::Status;

#[async_trait]
pub trait Carrier: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Waits for a route that is down, and tries again where that is harmless. It never sends a write twice.
    async fn send(&self, request: &Request, notifier: &LossNotifier) -> Result<Reply, SendError>;

    /// Serves a request that needs a two-way connection. `what` names it for people, as in `exec`.
    async fn upgrade(&self, what: &str, request: http::Request<Incoming>, notifier: &LossNotifier) -> Response<Body>;

    /// How long the next slice of a watch or a log of this age may last.
    fn slice_length(&self, age: Duration) -> Duration;

    /// Replaces a token that kreach gave out with its current one, so that a stream can outlive it.
    async fn renew_token(&self, headers: &mut HeaderMap);
}

#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// What messages call the carrier, such as "a `lambda` hop".
    pub name: &'static str,
    /// What to do instead, for a request that it cannot carry.
    pub alternative: &'static str,
    pub max_body_bytes: usize,
    /// The most watches and followed logs at once.
    pub max_followers: usize,
    /// Whether a reply arrives as it is written, and not only once its slice has ended.
    pub streams: bool,
    /// Whether a watch or a log that has begun may go on trying after the route timeout.
    pub outlasts_outages: bool,
}

#[derive(Clone, Default)]
pub struct Request {
    pub method: Method,
    /// With any query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub slice: Option<Slice>,
}

impl Request {
    /// A body that is too large is still read to its end, or the client would see a broken pipe instead of the reason.
    pub async fn read(request: http::Request<Incoming>, capabilities: Capabilities) -> Result<Self, Status> {
        let Capabilities { name, alternative, max_body_bytes, .. } = capabilities;
        let (head, mut body) = request.into_parts();
        let body = match Limited::new(&mut body, max_body_bytes).collect().await {
            Ok(whole) => whole.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                while let Some(Ok(_)) = body.frame().await {}
                let cause = format!("{name} carries requests of at most {} MiB; {alternative}", max_body_bytes >> 20);
                return Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
            }
            Err(error) => return Err(Status::new(StatusCode::BAD_REQUEST, format!("the request broke off: {error}"))),
        };
        Ok(Self { method: head.method, path: path_of(&head.uri).to_owned(), headers: head.headers, body, slice: None })
    }

    /// Whether the API server hands it to a pod, a service or a node, whose answer says nothing about the login.
    pub fn is_proxied(&self) -> bool {
        Query::parse(&self.path).resource().is_some_and(|resource| resource.subresource == Some("proxy"))
    }

    /// Whether sending it twice does no harm.
    pub fn is_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD | Method::OPTIONS)
    }
}

pub(crate) fn path_of(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", |path| path.as_str())
}

/// Asks for only the first part of an endless reply. The front finds the place to resume. A carrier with no limit on
/// a request's time need not cut it.
#[derive(Debug, Clone, Copy)]
pub struct Slice {
    /// How long after the head to cut.
    pub length: Duration,
    /// How long after the first data to cut, if that is sooner.
    pub linger: Option<Duration>,
}

pub enum Piece {
    Data(Bytes),
    End(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The API server finished its reply.
    Complete,
    /// The slice's time was up.
    Cut,
    /// The slice holds as much as the carrier can without streaming.
    Full,
}

/// The body of a reply. One that breaks off gives an error, and never an end.
#[async_trait]
pub trait Pieces: Send {
    async fn next(&mut self) -> Result<Piece, SendError>;

    /// All of it, if it has arrived already.
    fn take_if_complete(&mut self) -> Option<Bytes>;
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// When the API server began to answer, as nearly as is known.
    pub began: Instant,
    pub body: Box<dyn Pieces>,
}

impl Reply {
    /// The rest of the reply, if it is at most `limit` bytes.
    pub(crate) async fn whole(mut self, limit: usize) -> Result<Response<Bytes>, SendError> {
        let mut body = BytesMut::new();
        while let Piece::Data(data) = self.body.next().await? {
            body.extend_from_slice(&data);
            if body.len() > limit {
                let failure = Failure::rejected(format!("a reply that kreach must read is over {} MiB", limit >> 20));
                return Err(SendError { failure, progress: Progress::TooLarge });
            }
        }
        Ok(self.respond_with(body.freeze()))
    }

    /// A response with this reply's status and headers.
    pub(crate) fn respond_with<B>(&self, body: B) -> Response<B> {
        let mut response = Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        response
    }
}
