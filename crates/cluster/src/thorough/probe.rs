//! The outcome of one probe.

use std::time::Duration;

use kreach_net::{Failure, FailureKind};
use serde::Serialize;
use tokio::time::{Instant, timeout};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    /// The user may not make the requests that would settle it.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Probe {
    pub name: String,
    pub verdict: Verdict,
    pub milliseconds: u128,
    /// Holds no name and no address.
    pub detail: String,
    /// The whole cause, which may hold both.
    #[serde(skip)]
    pub failure: Option<Failure>,
}

/// Why a probe did not pass.
pub(super) enum Miss {
    /// In words that can be shared.
    Seen(&'static str),
    Failed(Failure),
}

impl From<Failure> for Miss {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Probe {
    /// `work` gives what it saw.
    pub(super) async fn of(name: &str, limit: Duration, work: impl Future<Output = Result<String, Miss>>) -> Self {
        let started = Instant::now();
        let (verdict, detail, failure) = match timeout(limit, work).await {
            Ok(Ok(detail)) => (Verdict::Passed, detail, None),
            Ok(Err(Miss::Seen(what))) => (Verdict::Failed, what.to_owned(), None),
            Ok(Err(Miss::Failed(failure))) => {
                let (verdict, detail) = match failure.kind {
                    FailureKind::Denied if failure.step.is_none() => (Verdict::Unknown, "your login may not ask this"),
                    FailureKind::Denied => (Verdict::Failed, "a hop refused it"),
                    FailureKind::Unreachable => (Verdict::Failed, "the connection failed"),
                    _ => (Verdict::Failed, "it was turned away"),
                };
                (verdict, detail.to_owned(), Some(failure))
            }
            Err(_) => (Verdict::Failed, format!("no end in {} s", limit.as_secs()), None),
        };
        Self { name: name.to_owned(), verdict, milliseconds: started.elapsed().as_millis(), detail, failure }
    }

    /// For one that depends on `earlier`, which did not pass.
    pub(super) fn not_tried(name: &str, earlier: &Self) -> Self {
        let detail = format!("not tried, since `{}` did not pass", earlier.name);
        Self { name: name.to_owned(), verdict: Verdict::Unknown, milliseconds: 0, detail, failure: None }
    }
}
