//! Lambda's Runtime API: fetch an invocation, then post its reply whole or as a stream.
//!
//! AWS's `lambda_runtime` crate would put a prelude before every streamed reply, and errors inside it.

use std::convert::Infallible;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use http::header::{CONTENT_TYPE, HOST};
use http::request::Builder;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Body;
use hyper_util::rt::TokioIo;
use kreach_net::{Dial, Direct, Failure, Target, causes};
use tokio::sync::mpsc::Receiver;
use tokio::time::Instant;

use crate::wire::{Frame, PREAMBLE};

const PREFIX: &str = "/2018-06-01/runtime/invocation";
const INVOCATION_ID: &str = "lambda-runtime-invocation-id";
/// Kept back from the function's timeout, to end the reply properly.
const TIME_TO_FINISH: Duration = Duration::from_millis(500);

pub(crate) struct RuntimeApi(Target);

pub(crate) struct Invocation {
    request_id: String,
    /// Echoed when Lambda gives one.
    invocation_id: Option<HeaderValue>,
    /// When work must stop.
    pub deadline: Instant,
}

impl RuntimeApi {
    pub(crate) fn from_environment() -> Result<Self, Failure> {
        let address = std::env::var("AWS_LAMBDA_RUNTIME_API").map_err(|_| {
            Failure::invalid("this program runs only inside AWS Lambda")
                .with_hint("`kreach relay package` makes a function of it")
        })?;
        address.parse().map(Self)
    }

    /// Waits for an invocation and its payload.
    pub(crate) async fn next(&self) -> Result<(Invocation, Bytes), Failure> {
        let (head, payload) = self.call(Request::get(format!("{PREFIX}/next")), Full::default()).await?.into_parts();
        let text = |name: &str| head.headers.get(name)?.to_str().ok();
        let request_id = text("lambda-runtime-aws-request-id");
        let deadline = text("lambda-runtime-deadline-ms").and_then(|millis| millis.parse().ok());
        let (request_id, deadline) =
            request_id.zip(deadline).ok_or_else(|| Failure::invalid("an invocation has no id or no deadline"))?;
        let left = (UNIX_EPOCH + Duration::from_millis(deadline)).duration_since(SystemTime::now()).unwrap_or_default();
        let invocation = Invocation {
            request_id: request_id.to_owned(),
            invocation_id: head.headers.get(INVOCATION_ID).cloned(),
            deadline: Instant::now() + left.saturating_sub(TIME_TO_FINISH),
        };
        Ok((invocation, payload))
    }

    pub(crate) async fn respond(&self, invocation: &Invocation, mut frames: Receiver<Frame>) -> Result<(), Failure> {
        let mut reply = BytesMut::from(&PREAMBLE[..]);
        while let Some(frame) = frames.recv().await {
            frame.encode_into(&mut reply);
        }
        self.call(invocation.response(), Full::new(reply.freeze())).await.map(drop)
    }

    pub(crate) async fn stream(
        &self,
        invocation: &Invocation,
        reply: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<(), Failure> {
        let request = invocation.response().header("lambda-runtime-function-response-mode", "streaming");
        let body = StreamBody::new(reply.map(|bytes| Ok(hyper::body::Frame::data(bytes))));
        self.call(request, body).await.map(drop)
    }

    /// Each call has a connection of its own, since Lambda wants it closed after a streamed reply.
    async fn call<B>(&self, request: Builder, body: B) -> Result<Response<Bytes>, Failure>
    where
        B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let failed = |error: hyper::Error| Failure::unreachable(format!("the Runtime API failed: {}", causes(&error)));
        let request = request.header(HOST, self.0.to_string()).body(body);
        let request = request.map_err(|error| Failure::invalid(format!("cannot call the Runtime API: {error}")))?;
        let stream = TokioIo::new(Direct.dial(&self.0).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(failed)?;
        let exchange = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        let reply = tokio::join!(exchange, connection).0.map_err(failed)?;
        if !reply.status().is_success() {
            return Err(Failure::invalid(format!("the Runtime API answered {}", reply.status())));
        }
        Ok(reply)
    }
}

impl Invocation {
    fn response(&self) -> Builder {
        let request = Request::post(format!("{PREFIX}/{}/response", self.request_id));
        let request = request.header(CONTENT_TYPE, "application/octet-stream");
        match &self.invocation_id {
            Some(id) => request.header(INVOCATION_ID, id),
            None => request,
        }
    }
}
