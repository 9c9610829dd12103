//! What each failure of an invocation says about how far its request got.

use kreach_cloud::aws::lambda::InvokeError;
use kreach_front::{Progress, SendError};
use kreach_net::Failure;
use kreach_relay::wire::{DecodeError, MAX_UNSTREAMED_BYTES, Problem, ProblemKind, VERSION};

const DEPLOY_AGAIN: &str = "deploy the zip that this kreach's `kreach relay package` writes";

pub(super) fn from_lambda(error: InvokeError) -> SendError {
    match error {
        InvokeError::NotReady(failure) => SendError { failure, progress: Progress::Waking },
        InvokeError::Throttled(failure) => SendError { failure, progress: Progress::Throttled },
        InvokeError::NotRun(failure) => SendError::not_sent(failure),
        InvokeError::MayHaveRun(failure) => SendError::unknown(failure),
    }
}

pub(super) fn from_relay(Problem { kind, message }: Problem) -> SendError {
    let message = format!("the relay says: {message}");
    match kind {
        ProblemKind::BadRequest => SendError::not_sent(Failure::invalid(message).with_hint(DEPLOY_AGAIN)),
        ProblemKind::Misconfigured => SendError::not_sent(
            Failure::invalid(message)
                .with_hint("check that this is the cluster's function, and its KREACH_ENDPOINT and KREACH_CA"),
        ),
        ProblemKind::Unreachable => SendError::not_sent(
            Failure::unreachable(message)
                .with_hint("check the function's subnets, and that the cluster's security group admits it"),
        ),
        ProblemKind::Interrupted => SendError::unknown(Failure::unreachable(message)),
        ProblemKind::TooLarge => {
            let cap = MAX_UNSTREAMED_BYTES / 1_000_000;
            let failure = Failure::rejected(format!("the reply is over {cap} MB, Lambda's cap without streaming"))
                .with_hint("ask for it in pages (kubectl's --chunk-size), or use an `ssm` hop");
            SendError { failure, progress: Progress::TooLarge }
        }
    }
}

pub(super) fn from_decoder(error: DecodeError) -> SendError {
    let failure = Failure::invalid(error.to_string());
    match error {
        DecodeError::Version(theirs) if theirs > VERSION => SendError::not_sent(failure.with_hint("upgrade kreach")),
        DecodeError::Version(_) => SendError::not_sent(failure.with_hint(format!("upgrade the relay: {DEPLOY_AGAIN}"))),
        DecodeError::NotARelay => SendError::unknown(failure.with_hint("check the function's name and region")),
        DecodeError::Malformed => SendError::unknown(failure.with_hint(DEPLOY_AGAIN)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_mismatch_says_which_side_to_upgrade() {
        let advice = |theirs| from_decoder(DecodeError::Version(theirs)).failure.one_line();
        assert!(advice(VERSION + 1).contains("upgrade kreach"));
        assert!(advice(VERSION - 1).contains("upgrade the relay"));
    }
}
