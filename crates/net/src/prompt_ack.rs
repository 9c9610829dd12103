//! TCP that acknowledges small reads at once.
//!
//! A server with Nagle's algorithm on, as OpenSSH 9 has for a session that only forwards, holds each small write
//! until the one before it is acknowledged. Linux would put that acknowledgement off for 40 ms.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Larger reads are part of a transfer, which Nagle does not hold up and where extra acknowledgements cost CPU.
const SMALL_READ_BYTES: usize = 4096;

pub(crate) struct PromptAck(pub TcpStream);

impl AsyncRead for PromptAck {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        Pin::new(&mut self.0).poll_read(cx, buf).map_ok(|()| {
            if buf.filled().len() - before < SMALL_READ_BYTES {
                kreach_os::socket::acknowledge_now(&self.0);
            }
        })
    }
}

impl AsyncWrite for PromptAck {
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
