//! How a hop that answers requests itself reports a failure that the proxy could not otherwise see.

use kreach_net::Failure;
use tokio::sync::oneshot;

/// An error from a stream's read that does not end the stream. The hop is about to tell the client of this failure,
/// and does so once this has been dropped.
#[derive(Debug, thiserror::Error)]
#[error("{failure}")]
pub struct Forewarning {
    #[source]
    pub failure: Failure,
    /// The hop only asks whether this client can wait past the route timeout, and tells it of nothing yet.
    pub is_question: bool,
    hold: oneshot::Sender<()>,
}

impl Forewarning {
    /// The future ends when the forewarning is dropped.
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
