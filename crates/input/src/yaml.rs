//! Parses YAML within fixed limits, and words the parser's errors for the person who wrote the file.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Location, MessageFormatter, Options, UserMessageFormatter};

use crate::{InputError, Text, nearest};

const MAX_DOCUMENTS: usize = 20_000;
const MAX_ALIAS_EVENTS: usize = 100_000;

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

    /// Parses every document that is not empty.
    pub fn yaml_documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, InputError> {
        serde_saphyr::from_multiple_with_options(self.as_str(), options()).map_err(|error| self.explain(&error))
    }

    /// An error that points at a value parsed as [`serde_saphyr::Spanned`].
    pub fn error_in(&self, location: Location, message: &str) -> InputError {
        self.error_at(location.line(), location.column(), message)
    }

    fn explain(&self, error: &Error) -> InputError {
        let location = error.location().unwrap_or(Location::UNKNOWN);
        let at = |message: &str| self.error_in(location, message);
        let line = self.as_str().lines().nth((location.line() as usize).saturating_sub(1)).unwrap_or_default();
        match error.without_snippet() {
            Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasExpansionLimitExceeded { .. }
            | Error::AliasReplayStackDepthExceeded { .. } => at("the YAML is too large or too deep once expanded")
                .with_hint("look for aliases (`*name`) that repeat each other"),
            _ if line.trim_start_matches(' ').starts_with('\t') => {
                at("this line is indented with a tab").with_hint("YAML is indented with spaces")
            }
            _ if line.contains('\u{a0}') => {
                at("this line holds a no-break space").with_hint("it probably came from a web page; retype the spaces")
            }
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
