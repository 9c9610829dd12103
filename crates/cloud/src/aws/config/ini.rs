//! The syntax of the shared config files, which for the AWS CLI is that of Python's `RawConfigParser`.
//!
//! The SDK's parser has another dialect, in which the same file can name other keys.

use kreach_os::child::BACKSLASH_ESCAPES;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Every other section inherits from the one of this name.
const INHERITED: &str = "DEFAULT";

/// Keys are in lower case.
type Settings = BTreeMap<String, String>;

/// It has no `Debug`, because values are often secret.
pub(in crate::aws) struct Section {
    own: Settings,
    /// Shared, so that a large `[DEFAULT]` is not copied into each of many sections.
    inherited: Arc<Settings>,
}

impl Section {
    pub(in crate::aws) fn get(&self, key: &str) -> Option<&str> {
        self.own.get(key).or_else(|| self.inherited.get(key)).map(String::as_str)
    }

    pub(in crate::aws) fn keys(&self) -> impl Iterator<Item = &str> {
        self.own.keys().chain(self.inherited.keys()).map(String::as_str)
    }

    /// A setting on an indented line below `key =`.
    pub(super) fn nested(&self, key: &str, inner: &str) -> Option<&str> {
        let settings = self.get(key)?.strip_prefix('\n')?.lines().filter_map(|line| line.split_once('='));
        settings.rev().find(|(name, _)| name.trim() == inner).map(|(_, value)| value.trim())
    }
}

/// Quotes nothing from the file.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

/// The sections with their headings, in the order of the file.
pub(super) fn parse(text: &str) -> Result<Vec<(String, Section)>, SyntaxError> {
    let mut parser = Parser::default();
    for (line, content) in (1..).zip(text.lines()) {
        parser.read(content).map_err(|problem| SyntaxError { line, problem })?;
    }
    Ok(parser.finish())
}

#[derive(Default)]
struct Parser {
    sections: BTreeMap<String, Settings>,
    /// In the order of the file.
    headings: Vec<String>,
    /// The last key of the current section, and its indentation. A line that is indented further adds to its value.
    open_key: Option<(String, usize)>,
}

impl Parser {
    fn read(&mut self, line: &str) -> Result<(), &'static str> {
        let content = line.trim();
        let indentation = line.chars().take_while(|character| character.is_whitespace()).count();
        if content.starts_with(['#', ';']) {
            return Ok(());
        }
        let section = self.headings.last().and_then(|heading| self.sections.get_mut(heading));
        let continued = self.open_key.as_ref().filter(|(_, depth)| content.is_empty() || indentation > *depth);
        if let Some((key, _)) = continued {
            if let Some(value) = section.and_then(|section| section.get_mut(key)) {
                value.extend(["\n", content]);
            }
        } else if let Some(heading) = heading(content) {
            if heading != INHERITED && self.sections.contains_key(heading) {
                return Err("this section is in the file twice");
            }
            self.sections.entry(heading.to_owned()).or_default();
            self.headings.push(heading.to_owned());
            self.open_key = None;
        } else if !content.is_empty() {
            let section = section.ok_or("this comes before the first [section]")?;
            let setting = content.split_once(['=', ':']).filter(|(key, _)| !key.is_empty());
            let (key, value) = setting.ok_or("this is neither a [section] nor `key = value`")?;
            let key = key.trim_end().to_lowercase();
            if section.insert(key.clone(), value.trim_start().to_owned()).is_some() {
                return Err("this key is in its section twice");
            }
            self.open_key = Some((key, indentation));
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<(String, Section)> {
        for value in self.sections.values_mut().flat_map(Settings::values_mut) {
            value.truncate(value.trim_end().len());
        }
        let inherited = Arc::new(self.sections.remove(INHERITED).unwrap_or_default());
        let complete = |heading: String| {
            let own = self.sections.remove(&heading)?;
            Some((heading, Section { own, inherited: inherited.clone() }))
        };
        self.headings.into_iter().filter_map(complete).collect()
    }
}

/// Whatever follows the last bracket is ignored.
fn heading(content: &str) -> Option<&str> {
    let (heading, _) = content.strip_prefix('[')?.rsplit_once(']')?;
    Some(heading).filter(|heading| !heading.is_empty())
}

/// Splits as Python's `shlex.split` does, or gives `None` for an open quote. Unlike a shell and the `shlex` crate, that
/// knows no comments, and keeps the backslash of `"\$"`.
pub(in crate::aws) fn split_words(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let literal = match (quote, character) {
            (None, ' ' | '\t' | '\r' | '\n') => {
                words.extend(word.take());
                continue;
            }
            // As in botocore, a path on Windows needs no escapes, and an apostrophe there is no quote.
            (_, '\\') if !BACKSLASH_ESCAPES => characters.next_if_eq(&'"').or(Some('\\')),
            (_, '\'') if !BACKSLASH_ESCAPES => Some(character),
            (None, '\'' | '"') => {
                quote = Some(character);
                None
            }
            (Some(open), _) if open == character => {
                quote = None;
                None
            }
            (None, '\\') => Some(characters.next()?),
            (Some('"'), '\\') => characters.next_if(|next| matches!(next, '"' | '\\')).or(Some('\\')),
            _ => Some(character),
        };
        word.get_or_insert_default().extend(literal);
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let show = |(heading, section): &(String, Section)| {
            let settings: BTreeMap<_, _> = section.keys().filter_map(|key| Some((key, section.get(key)?))).collect();
            format!("{heading}{settings:?}")
        };
        parse(text).unwrap().iter().map(show).collect()
    }

    #[test]
    fn the_dialect_is_pythons() {
        for (text, expected) in [
            ("[a] ; note\nKey: x=y # kept\n", r#"a{"key": "x=y # kept"}"#),
            ("  [a]\n  k = 1\n  j = 2\n", r#"a{"j": "2", "k": "1"}"#),
            ("[a]\nk = 1\n\n # note\n  [b]\n\n", r#"a{"k": "1\n\n[b]"}"#),
            ("[b]\nk = 1\n[DEFAULT]\nk = 2\n[a]\n", r#"b{"k": "1"}a{"k": "2"}"#),
        ] {
            assert_eq!(shown(text), expected, "{text}");
        }
    }

    #[test]
    fn what_python_refuses_is_refused_with_its_line() {
        for (text, line) in [("k = 1", 1), ("[a]\n[a]", 2), ("[a]\nk=1\nK=2", 3), ("[a]\nword", 2), ("[a]\n= 1", 2)] {
            assert_eq!(parse(text).err().map(|error| error.line), Some(line), "{text}");
        }
    }

    #[test]
    fn words_are_split_with_no_comments_and_no_expansion() {
        let words = split_words(r#"a\ b '' #c "\$\"" 'd\'$e"#).unwrap();
        assert_eq!(words, ["a b", "", "#c", r#"\$""#, r"d\$e"]);
        assert_eq!(split_words("'open"), None);
    }
}
