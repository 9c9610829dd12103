//! One line of ssh_config, split as OpenSSH splits it, and OpenSSH's patterns.

use kreach_net::Failure;
use wildmatch::WildMatch;

use super::keywords;

#[derive(Debug, Clone)]
pub(crate) struct Line {
    /// The file and line number.
    pub place: String,
    /// In lower case, and by its current name.
    pub keyword: String,
    pub written_keyword: String,
    /// All that follows the keyword, for the keywords that hand it to a shell.
    pub text: String,
    pub words: Vec<String>,
    has_open_quote: bool,
}

impl Line {
    /// `None` for a comment or an empty line.
    pub(super) fn parse(place: String, line: &str) -> Option<Self> {
        let line = line.trim().trim_start_matches('=').trim_start();
        let (keyword, rest) = line.split_at(line.find([' ', '\t', '=']).unwrap_or(line.len()));
        let keyword = keyword.trim_matches('"');
        if keyword.is_empty() || keyword.starts_with('#') {
            return None;
        }
        let rest = rest.trim_start();
        let text = rest.strip_prefix('=').unwrap_or(rest).trim_start();
        let words = split_words(text);
        Some(Self {
            place,
            keyword: keywords::current_name(keyword),
            written_keyword: keyword.to_owned(),
            text: text.to_owned(),
            has_open_quote: words.is_none(),
            words: words.unwrap_or_default(),
        })
    }

    /// Called only for a line that counts, so that a slip in another host's block stops nothing.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.has_open_quote {
            Err(self.invalid("has a quote that is not closed", "close it, or write \\\" for the character itself"))
        } else if self.value().is_empty() {
            Err(self.invalid("has no value", "give it one, or remove the line"))
        } else if self.words.iter().any(|word| word.contains(char::REPLACEMENT_CHARACTER)) {
            Err(self.invalid("is not UTF-8 text", "save the file as UTF-8"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn value(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    pub(crate) fn is_none(&self) -> bool {
        self.value().eq_ignore_ascii_case("none")
    }

    /// Which of `choices` the value is. `true` and `false` are `yes` and `no`.
    pub(crate) fn choice(&self, choices: &[&'static str]) -> Result<&'static str, Failure> {
        let value = self.value().to_lowercase();
        let value = match value.as_str() {
            "true" => "yes",
            "false" => "no",
            other => other,
        };
        let found = choices.iter().find(|choice| **choice == value);
        found.copied().ok_or_else(|| self.invalid("has an unknown value", format!("write {}", choices.join(" or "))))
    }

    /// `problem` continues a sentence that starts with the keyword.
    pub(crate) fn invalid(&self, problem: &str, hint: impl Into<String>) -> Failure {
        Failure::invalid(format!("{}: `{}` {problem}", self.place, self.written_keyword)).with_hint(hint)
    }

    pub(crate) fn unsupported(&self, problem: &str) -> Failure {
        self.invalid(
            problem,
            "remove the line for this host, or let ssh connect: `command: [ssh, -W, \"%h:%p\", HOST]`",
        )
    }
}

/// Unlike a shell, OpenSSH keeps a backslash unless a quote, a backslash or an unquoted space follows it.
/// `None` if a quote is left open.
fn split_words(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut characters = text.chars().peekable();
    loop {
        while characters.next_if(|next| [' ', '\t'].contains(next)).is_some() {}
        if matches!(characters.peek(), None | Some('#')) {
            return Some(words);
        }
        let mut word = String::new();
        let mut quote = None;
        while let Some(character) = characters.next() {
            match (character, quote) {
                ('\\', _) => {
                    let is_escape = |next: &char| ['\'', '"', '\\'].contains(next) || (*next == ' ' && quote.is_none());
                    word.push(characters.next_if(is_escape).unwrap_or('\\'));
                }
                (' ' | '\t', None) => break,
                ('"' | '\'', None) => quote = Some(character),
                (_, Some(open)) if character == open => quote = None,
                _ => word.push(character),
            }
        }
        if quote.is_some() {
            return None;
        }
        words.push(word);
    }
}

/// OpenSSH's pattern lists: one must match, and no negated one may.
pub(crate) fn matches_list(patterns: impl IntoIterator<Item = impl AsRef<str>>, name: &str) -> bool {
    let mut is_matched = false;
    for pattern in patterns {
        match pattern.as_ref().strip_prefix('!') {
            Some(negated) if WildMatch::new(negated).matches(name) => return false,
            Some(_) => {}
            None => is_matched |= WildMatch::new(pattern.as_ref()).matches(name),
        }
    }
    is_matched
}

/// The same, ignoring case. `Match host` and known_hosts do that, and `Host` does not.
pub(crate) fn matches_host_list(patterns: impl IntoIterator<Item = impl AsRef<str>>, name: &str) -> bool {
    matches_list(patterns.into_iter().map(|pattern| pattern.as_ref().to_lowercase()), &name.to_lowercase())
}
