//! Why an invocation gave no whole reply, and what that means for sending the request again.

use kreach_cloud::aws::lambda::InvokeError;
use kreach_net::{Failure, FailureKind};
use kreach_relay::wire::{DecodeError, MAX_UNSTREAMED_BYTES, Problem, ProblemKind, VERSION};

const DEPLOY_AGAIN: &str = "deploy the zip that this kreach's `kreach relay package` writes";

#[derive(Debug, Clone)]
pub(super) struct Setback {
    pub failure: Failure,
    pub progress: Progress,
}

/// How far the request got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// Nowhere, because the function is still starting.
    Waking,
    /// Nowhere, because Lambda had no room for it.
    Throttled,
    /// It certainly did not reach the API server.
    NotSent,
    /// The API server may have acted on it.
    Unknown,
    /// The API server answered, with more than can be carried.
    TooLarge,
}

impl Setback {
    pub(super) fn unknown(failure: Failure) -> Self {
        Self { failure, progress: Progress::Unknown }
    }

    pub(super) fn not_sent(failure: Failure) -> Self {
        Self { failure, progress: Progress::NotSent }
    }

    /// Whether the request could be sent again without running twice, or without that mattering.
    pub(super) fn is_harmless(&self, is_read: bool) -> bool {
        is_read || matches!(self.progress, Progress::Waking | Progress::Throttled | Progress::NotSent)
    }

    /// Whether the same request might fare better in a moment.
    pub(super) fn may_pass(&self) -> bool {
        self.failure.kind == FailureKind::Unreachable
    }
}

impl From<InvokeError> for Setback {
    fn from(error: InvokeError) -> Self {
        match error {
            InvokeError::NotReady(failure) => Self { failure, progress: Progress::Waking },
            InvokeError::Throttled(failure) => Self { failure, progress: Progress::Throttled },
            InvokeError::NotRun(failure) => Self::not_sent(failure),
            InvokeError::MayHaveRun(failure) => Self::unknown(failure),
        }
    }
}

impl From<Problem> for Setback {
    fn from(Problem { kind, message }: Problem) -> Self {
        let message = format!("the relay says: {message}");
        match kind {
            ProblemKind::BadRequest => Self::not_sent(Failure::invalid(message).with_hint(DEPLOY_AGAIN)),
            ProblemKind::Misconfigured => Self::not_sent(
                Failure::invalid(message)
                    .with_hint("check that this is the cluster's function, and its KREACH_ENDPOINT and KREACH_CA"),
            ),
            ProblemKind::Unreachable => Self::not_sent(
                Failure::unreachable(message)
                    .with_hint("check the function's subnets, and that the cluster's security group admits it"),
            ),
            ProblemKind::Interrupted => Self::unknown(Failure::unreachable(message)),
            ProblemKind::TooLarge => {
                let cap = MAX_UNSTREAMED_BYTES / 1_000_000;
                let failure = Failure::rejected(format!("the reply is over {cap} MB, Lambda's cap without streaming"))
                    .with_hint("ask for it in pages (kubectl's --chunk-size), or use an `ssm` hop");
                Self { failure, progress: Progress::TooLarge }
            }
        }
    }
}

impl From<DecodeError> for Setback {
    fn from(error: DecodeError) -> Self {
        let failure = Failure::invalid(error.to_string());
        match error {
            DecodeError::Version(theirs) if theirs > VERSION => Self::not_sent(failure.with_hint("upgrade kreach")),
            DecodeError::Version(_) => Self::not_sent(failure.with_hint(format!("upgrade the relay: {DEPLOY_AGAIN}"))),
            DecodeError::NotARelay => Self::unknown(failure.with_hint("check the function's name and region")),
            DecodeError::Malformed => Self::unknown(failure.with_hint(DEPLOY_AGAIN)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_mismatch_says_which_side_to_upgrade() {
        let advice = |theirs| Setback::from(DecodeError::Version(theirs)).failure.one_line();
        assert!(advice(VERSION + 1).contains("upgrade kreach"));
        assert!(advice(VERSION - 1).contains("upgrade the relay"));
    }
}
