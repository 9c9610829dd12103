//! One thing that is wrong with aws-auth, with its place and its fix.

use serde::Serialize;

use super::Place;
use crate::{Flaw, Severity};

/// The code of a finding that empties a whole key.
pub(super) const UNREADABLE: &str = "unreadable";

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// A stable name for this kind of finding.
    pub code: &'static str,
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    pub fix: String,
}

impl Place {
    pub fn new(key: &str, line: usize) -> Self {
        Self { key: key.to_owned(), line, file: None }
    }

    pub fn error(&self, code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { severity: Severity::Error, code, place: self.clone(), message: message.into(), fix: fix.into() }
    }

    pub(super) fn finding(&self, Flaw { severity, code, message, fix }: Flaw) -> Finding {
        Finding { severity, code, place: self.clone(), message, fix }
    }

    pub fn warning(&self, code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.error(code, message, fix) }
    }
}

impl Finding {
    /// Whether the text could not be parsed, so that nobody knows which principals it maps.
    pub fn may_hide_anyone(&self) -> bool {
        [UNREADABLE, "dropped", "ignored-key", "repeated-field", "second-document"].contains(&self.code)
    }
}
