//! Notes when a stream last gave any bytes. A ping's reply may be queued behind a download, so all bytes count as one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use kreach_net::Stream;
use tokio::io::{AsyncRead, ReadBuf, ReadHalf};
use tokio::sync::watch;

/// The time is the wall clock's, which keeps running while a laptop sleeps.
pub(crate) fn listen_to(stream: Stream) -> (Stream, watch::Receiver<SystemTime>) {
    let (heard, hearing) = watch::channel(SystemTime::now());
    let (reader, writer) = tokio::io::split(stream);
    (Box::new(tokio::io::join(Listener { reader, heard }, writer)), hearing)
}

struct Listener {
    reader: ReadHalf<Stream>,
    heard: watch::Sender<SystemTime>,
}

impl AsyncRead for Listener {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buf))?;
        if buf.filled().len() > before {
            self.heard.send_replace(SystemTime::now());
        }
        Poll::Ready(Ok(()))
    }
}
