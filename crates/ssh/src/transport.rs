//! The stream under an SSH session. russh owns it, so this is how the link hears traffic and how it hangs up on a
//! server that no longer answers.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use kreach_net::{Failure, Stream};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// russh reads each packet in two parts, which without a buffer is two system calls for every 32 KiB.
const READ_BUFFER_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Shared {
    heard: Notify,
    ended: CancellationToken,
    failure: OnceLock<Failure>,
    first_bytes: OnceLock<Vec<u8>>,
    task: AtomicWaker,
}

/// Dropping it hangs up.
pub(crate) struct Transport(Arc<Shared>);

impl Transport {
    pub(crate) fn over(stream: Stream) -> (Self, TransportIo) {
        let shared = Arc::<Shared>::default();
        let stream = Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, stream));
        (Self(shared.clone()), TransportIo { stream, shared })
    }

    /// Returns when the next bytes arrive.
    pub(crate) async fn heard(&self) {
        self.0.heard.notified().await;
    }

    pub(crate) fn ended(&self) -> &CancellationToken {
        &self.0.ended
    }

    /// Why the stream broke, if the hop before said.
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.0.failure.get().cloned()
    }

    /// What the first read gave, if the server has sent anything.
    pub(crate) fn first_bytes(&self) -> Option<&[u8]> {
        self.0.first_bytes.get().map(Vec::as_slice)
    }

    pub(crate) fn hang_up(&self) {
        self.0.ended.cancel();
        self.0.task.wake();
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.hang_up();
    }
}

pub(crate) struct TransportIo {
    stream: Stream,
    shared: Arc<Shared>,
}

impl TransportIo {
    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.shared.task.register(cx.waker());
        if self.shared.ended.is_cancelled() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        operation(Pin::new(&mut self.stream), cx).map_err(|error| {
            if let Some(failure) = Failure::within(&error) {
                self.shared.failure.get_or_init(|| failure.clone().on_the_way());
            }
            self.shared.ended.cancel();
            error
        })
    }
}

impl Drop for TransportIo {
    fn drop(&mut self) {
        self.shared.ended.cancel();
    }
}

impl AsyncRead for TransportIo {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, |stream, cx| stream.poll_read(cx, buf)).map_ok(|()| {
            if !buf.filled().is_empty() {
                self.shared.first_bytes.get_or_init(|| buf.filled().to_vec());
            }
            self.shared.heard.notify_waiters();
        })
    }
}

impl AsyncWrite for TransportIo {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Nothing more is wanted from the server, and russh would otherwise wait for its goodbye.
        self.poll(cx, AsyncWrite::poll_shutdown).map_ok(|()| self.shared.ended.cancel())
    }
}
