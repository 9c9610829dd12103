//! The WebSocket handshake, by hand, because Bastion is reported to break its rules: a 101 without `Upgrade` and
//! `Connection`, and a second HTTP reply where the first frame should be.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::{Response, StatusCode};
use kreach_net::websocket::{self, WebSocket};
use kreach_net::{Failure, Stream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 32 << 10;

/// Turns a reply other than 101 into the failure to report.
type ExplainReply = Box<dyn Fn(&Response<Bytes>) -> Failure + Send>;

/// `host` and `path` must be safe in a request head. A refusal, now or at the first read, wraps a [`Failure`].
pub(super) async fn upgrade(
    mut stream: Stream,
    host: &str,
    path: &str,
    explain: ExplainReply,
) -> io::Result<WebSocket> {
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: {host}\r\nOrigin: https://{host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {}\r\n\r\n",
        generate_key()
    );
    let handshake = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        let mut upgraded = Upgraded { stream, unread: BytesMut::new(), frames_began: false, explain };
        poll_fn(|cx| upgraded.poll_switch(cx)).await?;
        Ok(WebSocket::from_raw_socket(Box::new(upgraded), Role::Client, Some(websocket::config())).await)
    };
    tokio::time::timeout(TIMEOUT, handshake).await?
}

/// The connection, with any HTTP replies taken off its front.
struct Upgraded {
    stream: Stream,
    unread: BytesMut,
    frames_began: bool,
    explain: ExplainReply,
}

impl Upgraded {
    /// Consumes one HTTP reply, which must be a 101.
    fn poll_switch(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut ended = false;
        loop {
            match reply_in(&self.unread, ended || self.unread.len() > MAX_REPLY_BYTES)? {
                Some((reply, length)) if reply.status() == StatusCode::SWITCHING_PROTOCOLS => {
                    self.unread.advance(length);
                    return Poll::Ready(Ok(()));
                }
                Some((reply, _)) => return Poll::Ready(Err(io::Error::other((self.explain)(&reply)))),
                None => ended = !ready!(self.poll_more(cx)).unwrap_or(false),
            }
        }
    }

    /// False at the end of the stream.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let mut space = [0; 4096];
        let mut space = ReadBuf::new(&mut space);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut space))?;
        self.unread.extend_from_slice(space.filled());
        Poll::Ready(Ok(!space.filled().is_empty()))
    }
}

/// The reply that `bytes` start with and the length of its head, or `None` if more should be read first.
fn reply_in(bytes: &[u8], is_all: bool) -> io::Result<Option<(Response<Bytes>, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    let length = match head.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if !is_all => return Ok(None),
        Ok(httparse::Status::Partial) => return Err(io::Error::other("the Bastion hung up without an answer")),
        Err(error) => return Err(io::Error::other(format!("the Bastion's answer is not HTTP: {error}"))),
    };
    let declared = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let declared = declared.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
    let body = &bytes[length..];
    let declared = declared.filter(|_| head.code != Some(101)).unwrap_or(0);
    if body.len() < declared && !is_all {
        return Ok(None);
    }
    let body = Bytes::copy_from_slice(&body[..declared.min(body.len())]);
    let reply = Response::builder().status(head.code.unwrap_or_default()).body(body).map_err(io::Error::other)?;
    Ok(Some((reply, length)))
}

impl AsyncRead for Upgraded {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while !self.frames_began {
            match self.unread.first() {
                // No frame starts with this byte: it would set a reserved bit.
                Some(b'H') => ready!(self.poll_switch(cx))?,
                Some(_) => self.frames_began = true,
                None => self.frames_began = !ready!(self.poll_more(cx))?,
            }
        }
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Upgraded {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    const BARE: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\n\r\n";
    const REFUSAL: &[u8] = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 4\r\n\r\ndown";
    const FRAME: &[u8] = b"\x82\x02Hi";

    /// The first message or error, from a server whose bytes come in pieces of `size`.
    async fn first_event(answer: Vec<u8>, size: usize) -> String {
        let (near, mut far) = tokio::io::duplex(size);
        tokio::spawn(async move {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(far.read_u8().await.unwrap());
            }
            far.write_all(&answer).await
        });
        let explain = |reply: &Response<Bytes>| Failure::unreachable(format!("{:?}", (reply.status(), reply.body())));
        match upgrade(Box::new(near), "bastion.example", "/", Box::new(explain)).await {
            Ok(mut socket) => socket
                .next()
                .await
                .unwrap()
                .map_or_else(|error| error.to_string(), |data| format!("{:?}", data.into_data())),
            Err(error) => error.to_string(),
        }
    }

    #[tokio::test]
    async fn odd_replies_are_read_alike_however_they_are_split() {
        for size in [1, 7, 4096] {
            assert_eq!(first_event([BARE, FRAME].concat(), size).await, r#"b"Hi""#);
            assert_eq!(first_event([BARE, BARE, FRAME].concat(), size).await, r#"b"Hi""#);
            assert_eq!(first_event(REFUSAL.into(), size).await, r#"(502, b"down")"#);
            assert!(first_event([BARE, REFUSAL].concat(), size).await.ends_with(r#"(502, b"down")"#));
            assert_eq!(first_event(BARE[..20].into(), size).await, "the Bastion hung up without an answer");
        }
    }
}
