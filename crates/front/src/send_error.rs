//! Why a request got no whole reply, and what that means for sending it again.

use kreach_net::{Failure, FailureKind};

#[derive(Debug, Clone)]
pub struct SendError {
    pub failure: Failure,
    pub progress: Progress,
}

/// How far the request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Nowhere, because the carrier's far end is still starting.
    Waking,
    /// Nowhere, because the carrier's far end had no room for it.
    Throttled,
    /// It certainly did not reach the API server.
    NotSent,
    /// The API server may have acted on it.
    Unknown,
    /// The API server answered, with more than can be carried.
    TooLarge,
}

impl SendError {
    pub fn unknown(failure: Failure) -> Self {
        Self { failure, progress: Progress::Unknown }
    }

    pub fn not_sent(failure: Failure) -> Self {
        Self { failure, progress: Progress::NotSent }
    }

    /// Whether the request could be sent again without running twice, or without that mattering.
    pub fn is_harmless(&self, is_read: bool) -> bool {
        is_read || matches!(self.progress, Progress::Waking | Progress::Throttled | Progress::NotSent)
    }

    /// Whether the same request might fare better in a moment.
    pub fn may_pass(&self) -> bool {
        self.failure.kind == FailureKind::Unreachable
    }
}
