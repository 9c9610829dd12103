//! How a hop that answers requests itself reports a failure that the proxy could not otherwise see.

use kreach_net::Failure;
use tokio::sync::oneshot;

/// An error from a stream's read that does not end the stream. The hop is about to tell the client of this failure,
/// and does so once this has been dropped.
#[derive(Debug, thiserror::Error)]
#[error("{failure}")]
pub(crate) struct Forewarning {
    #[source]
    pub failure: Failure,
    _hold: oneshot::Sender<()>,
}

impl Forewarning {
    /// The future ends when the forewarning is dropped.
    pub(crate) fn new(failure: Failure) -> (Self, impl Future<Output = ()>) {
        let (hold, released) = oneshot::channel();
        (Self { failure, _hold: hold }, async { drop(released.await) })
    }
}
