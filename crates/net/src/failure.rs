//! Why something on the way to a cluster failed, in the form that every hop and cloud call shares.

use std::error::Error;
use std::fmt;

/// What a caller can do about a failure. Code branches on this, never on a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The network or a service is down or busy. Trying again may help.
    Unreachable,
    /// A login, permission or host key was refused. Trying again may lock an account.
    Denied,
    /// A cluster, machine or function does not exist, or not yet.
    Missing,
    /// The hop works, but would not or could not connect to this one target.
    Rejected,
    /// The settings cannot work as they are.
    Invalid,
}

/// What was attempted and why it failed, with what to try. It never holds a secret.
#[derive(Debug, Clone)]
pub struct Failure {
    pub kind: FailureKind,
    /// The step that failed, such as `hop 2 (ssh bastion)`.
    pub step: Option<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, step: None, message: message.into(), hint: None }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Unreachable, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Denied, message)
    }

    pub fn missing(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Missing, message)
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Rejected, message)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Puts a likelier fix before the one that it has.
    #[must_use]
    pub fn with_first_hint(self, hint: &str) -> Self {
        let hints = self.hint.as_ref().map_or_else(|| hint.to_owned(), |other| format!("{hint}; or else {other}"));
        self.with_hint(hints)
    }

    /// Names the step, unless an earlier one is already to blame.
    #[must_use]
    pub fn in_step(mut self, step: &str) -> Self {
        self.step.get_or_insert_with(|| step.to_owned());
        self
    }

    /// For a failure to reach a hop's own server: the hop before it turned one target away, so this hop is down.
    #[must_use]
    pub fn on_the_way(mut self) -> Self {
        if self.kind == FailureKind::Rejected {
            self.kind = FailureKind::Unreachable;
        }
        self
    }

    /// The whole failure, hint included, on one line.
    pub fn one_line(&self) -> String {
        let line = self.hint.as_ref().map_or_else(|| self.to_string(), |hint| format!("{self}; {hint}"));
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The failure that a library wrapped in its own error, if there is one.
    pub fn within<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| (*error).source()).find_map(|cause| {
            // `io::Error::source` skips the error that it wraps.
            let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()?.downcast_ref());
            wrapped.or_else(|| cause.downcast_ref())
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.step {
            Some(step) => write!(f, "{step}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl Error for Failure {}

/// An error and its causes on one line, without the repeats that wrappers add.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |error| (*error).source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}
