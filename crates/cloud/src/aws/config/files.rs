//! Finds and reads the files of the AWS CLI.

use std::fs::File;
use std::path::{Path, PathBuf};

use kreach_input::Text;
use kreach_net::Failure;

use super::ini::{self, Section, SyntaxError};

/// The sections of the file that `variable` names, or else of the one at `default`.
pub(super) fn sections(variable: &str, default: &str) -> Result<Vec<(String, Section)>, Failure> {
    sections_at(&std::env::var(variable).unwrap_or_else(|_| default.to_owned()))
}

/// Like the AWS CLI, this takes what is not a readable, regular file for an empty one.
pub(in crate::aws) fn sections_at(written: &str) -> Result<Vec<(String, Section)>, Failure> {
    let path = expand(written, &|name| std::env::var(name).ok())?;
    kreach_net::refuse_oversized(&path)?;
    let Some(file) = path.is_file().then(|| open(&path)).transpose()?.flatten() else { return Ok(Vec::new()) };
    let name = path.display().to_string();
    let text = Text::from_reader(&name, file).map_err(|error| Failure::invalid(error.to_string()))?;
    ini::parse(text.as_str()).map_err(|SyntaxError { line, problem }| {
        Failure::invalid(format!("cannot read the AWS config: {name}, line {line}: {problem}"))
            .with_hint("correct that line; the AWS CLI refuses the file too")
    })
}

/// A transient error, such as running out of file descriptors, must fail. Reading the file as empty would select
/// another identity.
fn open(path: &Path) -> Result<Option<File>, Failure> {
    match File::open(path) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Ok(None),
        Err(error) => Err(Failure::unreachable(format!("cannot open {}: {error}", path.display()))),
    }
}

/// Expands `$NAME`, `${NAME}` and then a leading `~`, as Python does. A variable that is not set stays as written.
pub(in crate::aws) fn expand(written: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<PathBuf, Failure> {
    let mut pieces = written.split('$');
    let mut path = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let name_end = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(name_end.unwrap_or(piece.len())));
        path += &variable(name).map_or_else(|| format!("${piece}"), |value| value + rest);
    }
    match path.strip_prefix('~') {
        None => Ok(path.into()),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Ok(std::env::home_dir()
                .map_or_else(|| path.as_str().into(), |home| home.join(rest.trim_start_matches('/'))))
        }
        Some(_) => Err(Failure::invalid(format!("kreach cannot expand the `~USER` in {written}"))
            .with_hint("write the whole path")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_variables_that_are_set_are_expanded() {
        let variable = |name: &str| (name == "A").then(|| "one".to_owned());
        assert_eq!(expand("/$A/${A}s/$AB/${B}/$", &variable).unwrap(), Path::new("/one/ones/$AB/${B}/$"));
        assert!(expand("~other/config", &variable).is_err());
    }
}
