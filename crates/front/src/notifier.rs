//! Lets the front warn whoever reads its stream that a failure is about to be sent inside the TLS, where the
//! proxy cannot see it, and wait until the client may be told.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use kreach_net::{Failure, Stream};
use kreach_route::LossNotice;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::send_error::SendError;

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct LossNotifier(mpsc::Sender<io::Error>);

impl LossNotifier {
    /// Returns once the client may be told.
    pub async fn notify(&self, error: &SendError) {
        let (notice, released) = LossNotice::new(error.failure.clone());
        drop(self.0.send(io::Error::other(notice)).await);
        released.await;
    }

    /// Whether the client comes to no harm by waiting past the route timeout.
    pub async fn client_can_wait(&self, error: &SendError) -> bool {
        let (question, answer) = LossNotice::question(error.failure.clone());
        drop(self.0.send(io::Error::other(question)).await);
        answer.await
    }

    /// Only for a client that would act on a 401: the helm provider takes it for a deleted release.
    pub async fn notify_of_refused_login(&self) {
        let failure = Failure::rejected("the API server does not accept a provider's login (401)");
        let error = SendError::not_sent(failure.with_hint("renew it, or remove the login from the provider block"));
        if !self.client_can_wait(&error).await {
            self.notify(&error).await;
        }
    }

    /// Breaks the client's connection as a lost route would, for a protocol in which an early end looks clean.
    pub async fn break_off(&self, failure: Failure) {
        drop(self.0.send(io::Error::other(failure)).await);
    }

    pub async fn client_left(&self) {
        self.0.closed().await;
    }
}

/// A stream whose other end is `serve`, which runs for as long as the stream exists.
pub(crate) fn stream_to<F>(serve: impl FnOnce(DuplexStream, LossNotifier) -> F) -> Stream
where
    F: Future<Output = ()> + Send + 'static,
{
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    let (sender, notices) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(serve(far, LossNotifier(sender))));
    Box::new(NotifyingStream { stream: near, notices, _task: task })
}

struct NotifyingStream {
    stream: DuplexStream,
    notices: mpsc::Receiver<io::Error>,
    _task: AbortOnDropHandle<()>,
}

impl AsyncRead for NotifyingStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.notices.poll_recv(cx) {
            Poll::Ready(Some(notice)) => Poll::Ready(Err(notice)),
            _ => Pin::new(&mut self.stream).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for NotifyingStream {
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
