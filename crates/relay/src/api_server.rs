//! Sends one request to the API server that the environment names, and turns its reply into frames.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::*;
use bytes::{Bytes, BytesMut};
use http::Uri;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kreach_net::http::{Connector, HttpClient, HttpError};
use kreach_net::tls::Trust;
use kreach_net::{Direct, Failure, FailureKind, Target, causes};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, timeout_at};

use crate::websocket;
use crate::wire::{Ending, Frame, Head, MAX_UNSTREAMED_BYTES, Problem, ProblemKind, Request, Slice};

/// Lambda purges connections while the function is frozen, and tells neither end.
const REUSE_WITHIN: Duration = Duration::from_secs(3);
/// An abandoned slice must stop costing soon, even if the API server never answers.
const SLICE_HEAD_TIMEOUT: Duration = Duration::from_secs(55);
/// For the preamble and the last frame.
const RESERVED_BYTES: usize = 1024;

pub(crate) struct ApiServer {
    target: Target,
    pool: HttpClient,
    /// By the wall clock, because the monotonic one may stand still in a freeze.
    last_used: SystemTime,
}

impl ApiServer {
    pub(crate) fn from_environment() -> Result<Self, Failure> {
        let variable = |name| std::env::var(name).map_err(|_| Failure::invalid(format!("{name} is not set")));
        Self::new(&variable("KREACH_ENDPOINT")?, &variable("KREACH_CA")?)
    }

    fn new(endpoint: &str, ca: &str) -> Result<Self, Failure> {
        let endpoint = endpoint.trim();
        let is_origin = endpoint.parse().is_ok_and(|uri: Uri| uri.scheme_str() == Some("https") && uri.path() == "/");
        let target = Target::of_url(endpoint).ok().filter(|_| is_origin);
        let target =
            target.ok_or_else(|| Failure::invalid("KREACH_ENDPOINT is not of the form https://HOST[:PORT]"))?;
        let pem = BASE64_STANDARD.decode(ca.split_whitespace().collect::<String>()).ok();
        let tls = pem.and_then(|pem| Trust::Bundle(pem).api_server_config().ok());
        let tls = tls.ok_or_else(|| Failure::invalid("KREACH_CA is not a PEM bundle in base64"))?;
        let pool = HttpClient::new(Connector::new(Arc::new(Direct), tls));
        Ok(Self { target, pool, last_used: SystemTime::now() })
    }

    /// Sends every frame but the last, which the result describes.
    pub(crate) async fn carry(
        &mut self,
        request: Request,
        deadline: Instant,
        frames: &Sender<Frame>,
    ) -> Result<Ending, Problem> {
        let slice = request.slice;
        let room = if request.stream { usize::MAX } else { MAX_UNSTREAMED_BYTES };
        let head_deadline = slice.map_or(deadline, |_| deadline.min(Instant::now() + SLICE_HEAD_TIMEOUT));
        let reply = timeout_at(head_deadline, self.send(self.addressed(request)?)).await;
        let (parts, body) = reply.map_err(|_| out_of_time())??.into_parts();

        let head = Frame::Head(Head { status: parts.status.as_u16(), headers: (&parts.headers).into() });
        let mut encoded = BytesMut::new();
        head.encode_into(&mut encoded);
        frames.send(head).await.map_err(|_| abandoned())?;
        let ending = copy(body, slice, deadline, room.saturating_sub(encoded.len() + RESERVED_BYTES), frames).await;
        self.last_used = SystemTime::now();
        ending
    }

    /// The same for a WebSocket, over which it sends these messages.
    pub(crate) async fn exchange(
        &self,
        request: Request,
        messages: Vec<Bytes>,
        deadline: Instant,
        frames: &Sender<Frame>,
    ) -> Result<Ending, Problem> {
        let room = if request.stream { usize::MAX } else { MAX_UNSTREAMED_BYTES - RESERVED_BYTES };
        let exchange = websocket::exchange(self.pool.connector(), self.addressed(request)?, messages, room, frames);
        timeout_at(deadline, exchange).await.map_err(|_| out_of_time())?
    }

    /// The payload supplies a path and nothing more of the URL.
    fn addressed(&self, request: Request) -> Result<http::Request<Bytes>, Problem> {
        if request.server.parse().ok().as_ref() != Some(&self.target) {
            let message = format!("it relays to {}, which is not this cluster's API server", self.target);
            return Err(Problem::new(ProblemKind::Misconfigured, message));
        }
        let build = || {
            let path = Some(&*request.path).filter(|path| path.starts_with('/') && request.method != "CONNECT")?;
            let authority = self.target.to_string();
            let uri = Uri::builder().scheme("https").authority(authority).path_and_query(path).build().ok()?;
            let mut addressed = http::Request::builder().method(&*request.method).uri(uri).body(request.body).ok()?;
            *addressed.headers_mut() = request.headers.to_map()?;
            Some(addressed)
        };
        build().ok_or_else(|| Problem::new(ProblemKind::BadRequest, "the method, the path or a header is not valid"))
    }

    async fn send(&mut self, request: http::Request<Bytes>) -> Result<http::Response<Incoming>, Problem> {
        // A write on a connection that turns out dead could not be retried, so it gets a new one.
        if !request.method().is_safe() || !self.last_used.elapsed().is_ok_and(|idle| idle < REUSE_WITHIN) {
            self.pool = HttpClient::new(self.pool.connector().clone());
        }
        self.pool.send(request).await.map_err(|error| match error {
            HttpError::NotSent(failure) if failure.kind == FailureKind::Denied => {
                Problem::new(ProblemKind::Misconfigured, failure)
            }
            HttpError::NotSent(failure) => Problem::new(ProblemKind::Unreachable, failure),
            HttpError::Interrupted(failure) => Problem::new(ProblemKind::Interrupted, failure),
        })
    }
}

async fn copy(
    mut body: Incoming,
    slice: Option<Slice>,
    mut stop: Instant,
    mut room: usize,
    frames: &Sender<Frame>,
) -> Result<Ending, Problem> {
    let within = |stop: Instant, millis: Option<u32>| {
        millis.map_or(stop, |millis| stop.min(Instant::now() + Duration::from_millis(millis.into())))
    };
    stop = within(stop, slice.map(|slice| slice.millis));
    // `timeout_at` alone would never fire on a reply that always has more ready.
    while Instant::now() < stop {
        let Ok(next) = timeout_at(stop, body.frame()).await else { break };
        let Some(next) = next else { return Ok(Ending::Complete) };
        let next = next.map_err(|error| {
            Problem::new(ProblemKind::Interrupted, format!("the API server's reply broke off: {}", causes(&error)))
        })?;
        let Ok(data) = next.into_data() else { continue };
        room = match (room.checked_sub(Frame::size_of_data(data.len())), slice) {
            (Some(left), _) => left,
            (None, Some(_)) => return Ok(Ending::Full),
            (None, None) => return Err(Problem::new(ProblemKind::TooLarge, "a reply is too large for a plain Invoke")),
        };
        frames.send(Frame::Data(data)).await.map_err(|_| abandoned())?;
        stop = within(stop, slice.and_then(|slice| slice.linger_millis));
    }
    slice.map(|_| Ending::Cut).ok_or_else(out_of_time)
}

fn out_of_time() -> Problem {
    Problem::new(ProblemKind::Interrupted, "the function's time ran out before the API server finished its reply")
}

fn abandoned() -> Problem {
    Problem::new(ProblemKind::Interrupted, "Lambda stopped taking the reply")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Roots that do not parse are skipped, which is enough where nothing connects.
    fn ca() -> String {
        BASE64_STANDARD.encode("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    }

    fn address(server: &str, path: &str) -> Result<String, ProblemKind> {
        let request = Request { server: server.into(), method: "GET".into(), path: path.into(), ..Request::default() };
        let relay = ApiServer::new(" https://API.example/\n", &ca()).unwrap();
        relay.addressed(request).map(|request| request.uri().to_string()).map_err(|problem| problem.kind)
    }

    #[test]
    fn no_payload_can_choose_the_server() {
        assert_eq!(
            address("api.example:443", "//other.example/x").unwrap(),
            "https://api.example:443//other.example/x"
        );
        assert_eq!(address("other.example:443", "/"), Err(ProblemKind::Misconfigured));
        for path in ["@other.example/", "https://other.example/", ".other.example/", "/ HTTP/1.1\r\n", ""] {
            assert_eq!(address("api.example:443", path), Err(ProblemKind::BadRequest), "{path}");
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        let refusal = |endpoint, ca: &str| ApiServer::new(endpoint, ca).err().unwrap().message;
        assert!(refusal("http://api.example", &ca()).contains("KREACH_ENDPOINT"));
        assert!(refusal("https://api.example/prefix", &ca()).contains("KREACH_ENDPOINT"));
        assert!(refusal("https://api.example", "aGk=").contains("KREACH_CA"));
    }
}
