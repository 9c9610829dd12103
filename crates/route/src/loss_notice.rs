//! How the local TLS front reports a failure that it is about to send inside TLS, where the proxy cannot see it.

use kreach_net::Failure;
use tokio::sync::oneshot;

/// An error from a stream's read that does not end the stream. The front is about to tell the client of this failure,
/// and does so once this has been dropped.
#[derive(Debug, thiserror::Error)]
#[error("{failure}")]
pub struct LossNotice {
    #[source]
    pub failure: Failure,
    /// The front only asks whether this client can wait past the route timeout, and tells it of nothing yet.
    pub is_question: bool,
    hold: oneshot::Sender<()>,
}

impl LossNotice {
    /// The future ends when the notice is dropped.
    pub fn new(failure: Failure) -> (Self, impl Future<Output = ()>) {
        let (hold, released) = oneshot::channel();
        (Self { failure, is_question: false, hold }, async { drop(released.await) })
    }

    /// For a failure that is likely to pass. The future gives whether the client can wait for that.
    pub fn question(failure: Failure) -> (Self, impl Future<Output = bool>) {
        let (hold, answered) = oneshot::channel();
        (Self { failure, is_question: true, hold }, async { answered.await.is_ok() })
    }

    pub fn answer(self, can_wait: bool) {
        if can_wait {
            let _ = self.hold.send(());
        }
    }
}
