//! gRPC's unary calls over HTTP/2: a path names the method, each body is one framed message, and trailers give the status.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

const MAX_REQUEST_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Ok = 0,
    InvalidArgument = 3,
    Unimplemented = 12,
}

/// A call whose message has not been read: that of a streaming method never ends.
pub(crate) struct Call(Request<Incoming>);

impl Call {
    pub(crate) fn method(&self) -> &str {
        self.0.uri().path()
    }

    pub(crate) async fn read<M: prost::Message + Default>(self) -> Result<M, Status> {
        let body = Limited::new(self.0.into_body(), MAX_REQUEST_BYTES).collect().await;
        let body = body.map_err(|_| Status::InvalidArgument)?.to_bytes();
        unframe(&body).and_then(|message| M::decode(message).ok()).ok_or(Status::InvalidArgument)
    }
}

pub(crate) async fn serve<Answer: Future<Output = Result<Vec<u8>, Status>> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Call) -> Answer,
) {
    let respond = service_fn(move |request| {
        let answering = answer(Call(request));
        async move {
            let (body, status) = match answering.await {
                Ok(message) => (frame(&message), Status::Ok),
                Err(status) => (Bytes::new(), status),
            };
            let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), (status as u16).into())]);
            let body = Full::new(body).with_trailers(std::future::ready(Some(Ok::<_, Infallible>(trailers))));
            let mut response = Response::new(body);
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            Ok::<_, Infallible>(response)
        }
    });
    let server = http2::Builder::new(TokioExecutor::new());
    if let Err(error) = server.serve_connection(TokioIo::new(stream), respond).await {
        tracing::debug!("the connection from Terraform ended: {error}");
    }
}

/// A byte that says "not compressed", then the length.
pub(crate) fn frame(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

pub(crate) fn unframe(body: &[u8]) -> Option<&[u8]> {
    let (length, message) = body.strip_prefix(&[0])?.split_first_chunk()?;
    (u32::from_be_bytes(*length) as usize == message.len()).then_some(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_whole_uncompressed_message_is_read() {
        assert_eq!(unframe(&frame(b"abc")), Some(&b"abc"[..]));
        for bad in [&b""[..], b"\0\0\0", b"\0\0\0\0\x02a", b"\0\0\0\0\x01ab", b"\x01\0\0\0\x01a"] {
            assert_eq!(unframe(bad), None);
        }
    }
}
