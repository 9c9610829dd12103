//! Parses YAML within fixed limits, and words the parser's errors for the person who wrote the file.

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_saphyr::{DuplicateKeyPolicy, Error, Location, MessageFormatter, Options, UserMessageFormatter};

use crate::{InputError, Text, nearest};

const MAX_DOCUMENTS: usize = 20_000;
const MAX_ALIAS_EVENTS: usize = 100_000;
const NO_BREAK_SPACE: char = '\u{a0}';

impl Text {
    /// Parses a file that holds one document. Empty documents around it are ignored; `None` if there is no other.
    pub fn yaml<T: DeserializeOwned>(&self) -> Result<Option<T>, InputError> {
        let mut documents = self.yaml_documents()?;
        if documents.len() > 1 {
            return Err(InputError::new(format!("{} holds {} YAML documents", self.name(), documents.len()))
                .with_hint("join them into one, without `---` lines between"));
        }
        Ok(documents.pop())
    }

    /// Parses a file that belongs to a Go program, such as kubectl, by that program's rules: only the first document
    /// is read, the last of two equal keys wins, and `yes` is true.
    pub fn go_yaml<T: DeserializeOwned>(&self) -> Result<Option<T>, InputError> {
        let mut options = options();
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
        options.strict_booleans = false;
        let mut bytes = self.as_str().as_bytes();
        let first = serde_saphyr::read_with_options(&mut bytes, options).next().transpose();
        first.map_err(|error| self.misplaced_no_break_space().unwrap_or_else(|| self.explain(&error)))
    }

    /// Parses every document that is not empty.
    pub fn yaml_documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, InputError> {
        if let Some(fault) = self.misplaced_no_break_space() {
            return Err(fault);
        }
        serde_saphyr::from_multiple_with_options(self.as_str(), options()).map_err(|error| self.explain(&error))
    }

    /// Parses every document as YAML 1.1, which kubectl reads. There `no`, `on` and `007` are not text unless quoted.
    pub fn yaml_1_1_documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, InputError> {
        let mut options = options();
        options.strict_booleans = false;
        options.leading_zero_numbers_as_strings = false;
        options.underscored_numbers_as_strings = false;
        serde_saphyr::from_multiple_with_options(self.as_str(), options).map_err(|error| self.explain(&error))
    }

    /// Parses a file that holds one document, with a reader that has state.
    pub fn yaml_with<'a, S: DeserializeSeed<'a>>(&'a self, seed: S) -> Result<S::Value, InputError> {
        serde_saphyr::with_deserializer_from_str_with_options(self.as_str(), options(), |from| seed.deserialize(from))
            .map_err(|error| self.explain(&error))
    }

    /// An error that points at a value parsed as [`serde_saphyr::Spanned`].
    pub fn error_in(&self, location: Location, message: &str) -> InputError {
        self.error_at(location.line(), location.column(), message)
    }

    /// One that stands for a space is valid YAML, and becomes part of a key or a value that then means nothing.
    pub fn misplaced_no_break_space(&self) -> Option<InputError> {
        let is_misplaced = |line: &str| {
            let code = line.split('#').next().unwrap_or_default().trim_start_matches([' ', '-']).trim_end_matches(' ');
            let value = code.split_once(':').filter(|(key, _)| !key.contains(' ')).map_or("", |(_, value)| value);
            code.starts_with(NO_BREAK_SPACE)
                || value.trim_start_matches(' ').starts_with(NO_BREAK_SPACE)
                || code.ends_with(NO_BREAK_SPACE)
        };
        let (line, text) = (1..).zip(self.as_str().lines()).find(|(_, text)| is_misplaced(text))?;
        self.unseen_fault(line, 1 + text.chars().take_while(|c| *c != NO_BREAK_SPACE).count() as u64)
    }

    /// For a line that a parser refused: the cause, if it is white space that an editor does not show.
    pub fn unseen_fault(&self, line: u64, column: u64) -> Option<InputError> {
        let text = self.as_str().lines().nth((line as usize).checked_sub(1)?)?;
        let is_json = self.as_str().trim_start().starts_with(['{', '[']);
        let (message, hint) = if !is_json && text.trim_start_matches(' ').starts_with('\t') {
            ("this line is indented with a tab", "YAML is indented with spaces")
        } else if text.contains(NO_BREAK_SPACE) {
            ("this line holds a no-break space", "it probably came from a web page; retype the spaces")
        } else {
            return None;
        };
        Some(self.error_at(line, column, message).with_hint(hint))
    }

    fn explain(&self, error: &Error) -> InputError {
        let location = error.location().unwrap_or(Location::UNKNOWN);
        let at = |message: &str| self.error_in(location, message);
        let line = self.as_str().lines().nth((location.line() as usize).saturating_sub(1));
        match error.without_snippet() {
            Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasExpansionLimitExceeded { .. }
            | Error::AliasReplayStackDepthExceeded { .. } => at("the YAML is too large or too deep once expanded")
                .with_hint("look for aliases (`*name`) that repeat each other"),
            _ if let Some(fault) = self.unseen_fault(location.line(), location.column()) => fault,
            Error::SerdeMissingField { field, .. } => at(&format!("`{field}` is missing")),
            // Any other message may quote the text.
            _ if self.is_secret() => at(&format!("unexpected YAML at column {}", location.column())).with_hint(
                "check the indentation and the type of the value; the line is not shown, as it may be secret",
            ),
            Error::SerdeUnknownField { field: name, expected, .. }
            | Error::SerdeUnknownVariant { variant: name, expected, .. } => at(&format!("unknown name `{name}`"))
                .with_hint(match nearest(name, expected.iter().copied()) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!("valid here: {}", expected.join(", ")),
                }),
            Error::ExpectedMappingEndAfterEnumVariantValue { .. } => at("this key stands beside the one before it")
                .with_hint("indent it further to put it under that one, or start a new item with `- `"),
            other @ Error::DuplicateMappingKey { .. } => at(&UserMessageFormatter.format_message(other))
                .with_hint("remove one; or, if something new starts here, add the `---` line or the `- ` before it"),
            other if line.is_some_and(|line| line.contains(": {{") || line.contains("- {{")) => {
                at(&UserMessageFormatter.format_message(other)).with_hint("put a value that starts with `{{` in quotes")
            }
            other => at(&UserMessageFormatter.format_message(other)),
        }
    }
}

fn options() -> Options {
    let mut options = Options::default();
    options.with_snippet = false;
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.underscored_numbers_as_strings = true;
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    if let Some(budget) = &mut options.budget {
        // One route may be the alias of every entry. The limit on replayed events is what stops a bomb.
        budget.enforce_alias_anchor_ratio = false;
        budget.max_documents = MAX_DOCUMENTS;
        budget.max_nodes = 1_000_000;
        budget.max_events = 2_000_000;
        budget.max_total_scalar_bytes = 4 * crate::MAX_FILE_BYTES;
    }
    options
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde::de::IgnoredAny;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        port: u16,
    }

    fn text(yaml: &str) -> Text {
        Text::from_bytes("f", yaml.as_bytes()).unwrap()
    }

    #[test]
    fn empty_documents_are_ignored() {
        assert_eq!(text("---\n# none\n---\nport: 1\n---\n").yaml().unwrap(), Some(Sample { port: 1 }));
        assert_eq!(text("# none\n").yaml::<Sample>().unwrap(), None);
    }

    #[test]
    fn a_misspelt_key_gets_its_line_and_the_nearest_name() {
        let error = text("\nprot: 1\n").yaml::<Sample>().unwrap_err();
        assert_eq!(error.to_string(), "f:2: unknown name `prot`");
        assert_eq!(error.hint(), Some("did you mean `port`?"));
    }

    #[test]
    fn white_space_that_cannot_be_seen_is_named() {
        for (yaml, cause) in [("a:\n\tb: 1", "a tab"), ("port:\u{a0}1", "a no-break space")] {
            let error = text(yaml).yaml::<std::collections::BTreeMap<String, Sample>>().unwrap_err();
            assert!(error.to_string().ends_with(cause), "{error}");
        }
    }

    #[test]
    fn a_no_break_space_never_joins_a_key_or_a_value_in_silence() {
        for yaml in ["a:\n\u{a0} b: c", "a:\n  b:\u{a0}c", "a:\n  -\u{a0}b", "a:\n  - b\u{a0}"] {
            let error = text(yaml).yaml::<IgnoredAny>().unwrap_err();
            assert_eq!(error.to_string(), "f:2: this line holds a no-break space");
        }
        assert!(text("a: 10\u{a0}km #\u{a0}\nb: 'so:\u{a0}'").yaml::<IgnoredAny>().is_ok());
    }

    #[test]
    fn joined_files_and_bare_placeholders_get_a_hint() {
        for (yaml, hint) in [("a: b\na: c", "`---`"), ("a: {{Name}}", "in quotes")] {
            let error = text(yaml).yaml::<std::collections::BTreeMap<String, String>>().unwrap_err();
            assert!(error.hint().is_some_and(|given| given.contains(hint)), "{error:?}");
        }
    }

    #[test]
    fn json_may_be_indented_with_tabs_so_they_are_not_blamed() {
        assert_eq!(text("{\n\t\"port\": 1\n}").yaml().unwrap(), Some(Sample { port: 1 }));
        let error = text("{\n\t\"prot\": 1\n}").yaml::<Sample>().unwrap_err();
        assert_eq!(error.to_string(), "f:2: unknown name `prot`");
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
        for level in 1..12 {
            bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
        }
        let error = text(&bomb).yaml::<IgnoredAny>().unwrap_err();
        assert!(error.to_string().contains("too large"), "{error}");
    }

    #[test]
    fn errors_quote_nothing_from_secret_text() {
        for yaml in ["port: hunter2", "hunter2: 1", "port: [hunter2"] {
            let error = text(yaml).secret().yaml::<Sample>().unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }
}
