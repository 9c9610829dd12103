//! Names that become part of a URL's path.

use kreach_cloud::path_segment;
use kreach_net::Failure;

/// Errors do not quote the text: a reference to the wrong output can put a secret here.
pub(crate) fn checked(what: &str, text: &str) -> Result<String, Failure> {
    // An older project's id has a domain before a colon.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) || !text.chars().all(is_plain) {
        return Err(Failure::invalid(format!("the name of the Google Cloud {what} is empty, or not a plain name"))
            .with_hint("such a name has only letters, digits and dashes"));
    }
    Ok(text.to_owned())
}

pub(crate) fn query(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(key, value)| format!("{key}={}", path_segment(value))).collect::<Vec<_>>().join("&")
}
