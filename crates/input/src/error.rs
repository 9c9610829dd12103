//! The one error for bad input: what is wrong, where, and what to try.

use std::fmt::Display;
use std::sync::Arc;

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode, SourceSpan};

/// A file that cannot be used as it is. Commands exit 2 on it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct InputError {
    message: String,
    hint: Option<String>,
    /// The line at fault, and where in the message the words after the file and line start.
    line: Option<(u64, usize)>,
    place: Option<(Arc<NamedSource<String>>, SourceSpan)>,
}

impl InputError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, line: None, place: None }
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    pub(crate) fn on_line(file: &str, line: u64, reason: &str) -> Self {
        let place = format!("{file}:{line}: ");
        Self { line: Some((line, place.len())), ..Self::new(place + reason) }
    }

    pub fn line(&self) -> Option<u64> {
        self.line.map(|(line, _)| line)
    }

    /// The message, without the file and line that it starts with if it has a [line](Self::line).
    pub fn reason(&self) -> &str {
        &self.message[self.line.map_or(0, |(_, start)| start)..]
    }

    /// For text that was put together from `file`, and so has other lines.
    #[must_use]
    pub fn without_line(self, file: &str) -> Self {
        let message = if self.line.is_some() { format!("{file}: {}", self.reason()) } else { self.message };
        Self { message, hint: self.hint, line: None, place: None }
    }

    pub(crate) fn shown_in(mut self, source: NamedSource<String>, span: SourceSpan) -> Self {
        self.place = Some((Arc::new(source), span));
        self
    }
}

impl Diagnostic for InputError {
    fn help(&self) -> Option<Box<dyn Display + '_>> {
        self.hint.as_ref().map(|hint| Box::new(hint) as _)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.place.as_ref().map(|(source, _)| &**source as _)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.place.as_ref().map(|(_, span)| Box::new(std::iter::once(LabeledSpan::underline(*span))) as _)
    }
}

/// The candidate that `given` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The comparison is quadratic.
    let start = |name: &str| name.chars().take(256).collect::<String>();
    let plain = |name: &str| start(name).to_lowercase().replace(['-', '_'], "");
    let given = plain(given);
    let likeness = |candidate: &str| {
        let candidate = plain(candidate);
        strsim::jaro_winkler(&given, &candidate).max(strsim::normalized_damerau_levenshtein(&given, &candidate))
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(candidate), candidate))
        .filter(|(score, _)| *score >= 0.65)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn finds_the_name_that_was_meant() {
        let names = ["host", "host-key", "port", "user", "key", "via"];
        for (given, meant) in [("hostKey", "host-key"), ("host_key", "host-key"), ("usr", "user"), ("vai", "via")] {
            assert_eq!(nearest(given, names), Some(meant));
        }
        assert_eq!(nearest("zzz", names), None);
    }
}
