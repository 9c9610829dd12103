//! Lets the local server warn whoever reads its stream that a failure is about to be sent inside the TLS, where the
//! proxy cannot see it, and wait until the client may be told.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use kreach_net::Stream;
use kreach_route::Forewarning;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::setback::Setback;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Herald(mpsc::Sender<Forewarning>);

impl Herald {
    pub(super) async fn forewarn(&self, setback: &Setback) {
        let (forewarning, released) = Forewarning::new(setback.failure.clone());
        drop(self.0.send(forewarning).await);
        released.await;
    }

    /// Whether the client comes to no harm by waiting past the route timeout.
    pub(super) async fn client_can_wait(&self, setback: &Setback) -> bool {
        let (question, answer) = Forewarning::question(setback.failure.clone());
        drop(self.0.send(question).await);
        answer.await
    }
}

/// A stream whose other end is `serve`, which runs for as long as the stream exists.
pub(super) fn stream_to<F>(serve: impl FnOnce(DuplexStream, Herald) -> F) -> Stream
where
    F: Future<Output = ()> + Send + 'static,
{
    let ((near, far), (sender, forewarnings)) = (tokio::io::duplex(BUFFER_BYTES), mpsc::channel(1));
    let task = AbortOnDropHandle::new(tokio::spawn(serve(far, Herald(sender))));
    Box::new(Heralded { stream: near, forewarnings, _task: task })
}

struct Heralded {
    stream: DuplexStream,
    forewarnings: mpsc::Receiver<Forewarning>,
    _task: AbortOnDropHandle<()>,
}

impl AsyncRead for Heralded {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.forewarnings.poll_recv(cx) {
            Poll::Ready(Some(forewarning)) => Poll::Ready(Err(io::Error::other(forewarning))),
            _ => Pin::new(&mut self.stream).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Heralded {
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
