//! Catches the signals that would end kreach, so that it can clean up or pass them on.

use std::io;

use kreach_os::signal::{Caught, Received};

use crate::error::{Error, Result};

pub struct Signals(Caught);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Caught::all().map(Self)
    }

    pub async fn next(&mut self) -> Received {
        self.0.next().await
    }

    /// Gives up `work` at the first signal, so that the caller's clean-up still runs.
    pub async fn interrupt<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            Received { signal, .. } = self.next() => {
                Err(Error::failed(format!("stopped by {signal}")).with_status(signal.exit_status()))
            }
        }
    }
}
