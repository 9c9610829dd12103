//! Turns bytes into text with `\n` line ends, whichever way they were saved.

use std::io::Read;
use std::path::Path;

use miette::NamedSource;

use crate::InputError;

/// The largest file that kreach reads as text.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// A file's text, with the name that errors call it by.
#[derive(Clone)]
pub struct Text {
    name: String,
    content: String,
    secret: bool,
}

/// People put a key or a token in the variable that takes its path, and an error that names the path would print it.
pub fn refuse_content_as_path(path: &Path) -> Result<(), InputError> {
    /// How a JSON object or a PEM block starts, in base64. A JWT starts as JSON does.
    const ENCODED_STARTS: [&str; 4] = ["eyJ", "ewo", "ew0K", "LS0t"];
    const LONGEST_LIKELY_PATH: usize = 250;
    let text = path.to_string_lossy();
    let is_content = text.len() > LONGEST_LIKELY_PATH
        || text.contains('\n')
        || text.trim_start().starts_with('{')
        || ENCODED_STARTS.iter().any(|start| text.starts_with(start));
    if is_content && !path.exists() {
        return Err(InputError::new("a file's content seems to be given where its path belongs, so it is not shown")
            .with_hint("save it in a file, and give that file's path"));
    }
    Ok(())
}

impl Text {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        refuse_content_as_path(path)?;
        let file = fs_err::File::open(path).map_err(|error| InputError::new(error.to_string()))?;
        Self::from_reader(&path.display().to_string(), file)
    }

    /// As [`Text::read`], with `-` for standard input.
    pub fn read_or_stdin(path: &Path) -> Result<Self, InputError> {
        if path == Path::new("-") { Self::from_reader("standard input", std::io::stdin()) } else { Self::read(path) }
    }

    /// Reads no further than the limit, so an endless source is refused quickly too.
    pub fn from_reader(name: &str, reader: impl Read) -> Result<Self, InputError> {
        Self::from_reader_up_to(MAX_FILE_BYTES, name, reader)
    }

    /// For files that programs write, which may be larger than [`MAX_FILE_BYTES`].
    pub fn from_reader_up_to(limit: usize, name: &str, reader: impl Read) -> Result<Self, InputError> {
        let mut bytes = Vec::new();
        reader
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| InputError::new(format!("cannot read {name}: {error}")))?;
        Self::from_bytes_up_to(limit, name, &bytes)
    }

    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, InputError> {
        Self::from_bytes_up_to(MAX_FILE_BYTES, name, bytes)
    }

    fn from_bytes_up_to(limit: usize, name: &str, bytes: &[u8]) -> Result<Self, InputError> {
        if bytes.len() > limit {
            return Err(InputError::new(format!("{name} is larger than {} MiB", limit >> 20))
                .with_hint("check that this is the right file"));
        }
        let (decoded, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        // UTF-16 without a byte order mark reads as UTF-8 that is full of NULs.
        if let Some(at) = decoded.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
            let line = 1 + decoded[..at].matches('\n').count() as u64;
            return Err(InputError::on_line(name, line, "not UTF-8 or UTF-16 text")
                .with_hint("save the file as UTF-8; UTF-16 needs its byte order mark"));
        }
        let content = decoded.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        // Files that were joined with `cat` each keep their mark.
        let content = content.replace("\n\u{feff}", "\n");
        Ok(Self { name: name.to_owned(), content, secret: false })
    }

    /// Marks text that may hold credentials: errors then give its line but quote nothing from it.
    #[must_use]
    pub fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn as_str(&self) -> &str {
        &self.content
    }

    pub(crate) fn with_content(&self, content: String) -> Self {
        Self { name: self.name.clone(), content, secret: self.secret }
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.secret
    }

    /// An error that points at the word starting at `line` and `column`, both counted from 1.
    pub fn error_at(&self, line: u64, column: u64, message: &str) -> InputError {
        if line == 0 {
            return InputError::new(format!("{}: {message}", self.name));
        }
        let error = InputError::on_line(&self.name, line, message);
        let line_start: usize = self.content.split_inclusive('\n').take(line as usize - 1).map(str::len).sum();
        let text = self.content[line_start..].lines().next().unwrap_or_default();
        // One enormous line would flood the terminal.
        if self.secret || text.len() > 1000 {
            return error;
        }
        let start = text.char_indices().nth((column as usize).saturating_sub(1)).map_or(text.len(), |(at, _)| at);
        let length = text[start..].find([':', ',', ' ', '}', ']']).unwrap_or(text.len() - start);
        error.shown_in(NamedSource::new(&self.name, self.content.clone()), (line_start + start, length).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let saved = "a: é\r\nb: 2\r\n";
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        let marked = format!("\u{feff}{saved}");
        for bytes in [
            saved.into(),
            marked.clone().into_bytes(),
            saved.replace('\n', "").into_bytes(),
            marked.replace("b:", "\u{feff}b:").into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ] {
            assert_eq!(Text::from_bytes("f", &bytes).unwrap().as_str(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn a_legacy_encoding_is_refused_at_its_line() {
        let error = Text::from_bytes("f", b"a: 1\nb: caf\xe9\n").err().unwrap();
        assert_eq!(error.to_string(), "f:2: not UTF-8 or UTF-16 text");
    }

    #[test]
    fn utf_16_without_its_mark_is_refused_with_the_cause() {
        let error = Text::from_bytes("f", b"a\0:\0 \x001\0").err().unwrap();
        assert!(error.hint().unwrap().contains("byte order mark"));
    }

    #[test]
    fn an_endless_source_is_refused() {
        let error = Text::from_reader("f", std::io::repeat(b'a')).err().unwrap();
        assert_eq!(error.to_string(), "f is larger than 4 MiB");
    }
}
