//! What Pulumi's stacks and Terraform's states have in common: named outputs, kept in a large JSON file.

use std::io::Read;

use kreach_input::{Text, nearest};
use kreach_net::Failure;
use serde_json::Value;
use serde_json::value::RawValue;

/// The largest state, once it is unpacked.
const MAX_STATE_BYTES: usize = 128 << 20;
const MAX_NAMES_LISTED: usize = 30;

pub(super) struct Output {
    pub value: Value,
    /// Whether its tool hides it in plans and logs.
    pub marked_secret: bool,
}

pub(super) fn state_text(name: &str, reader: impl Read) -> Result<Text, Failure> {
    Text::from_reader_up_to(MAX_STATE_BYTES, name, reader).map_err(|error| Failure::invalid(error.to_string()))
}

pub(super) fn parse_output(owner: &str, stored: &RawValue) -> Result<Value, Failure> {
    serde_json::from_str(stored.get()).map_err(|error| unreadable(&format!("an output of {owner}"), "readable", &error))
}

/// Says only where JSON went wrong, because serde's own message can quote a value.
pub(super) fn unreadable(name: &str, what: &str, error: &serde_json::Error) -> Failure {
    let cause = if error.is_eof() { "it is empty or cut short" } else { "unexpected content" };
    Failure::invalid(format!("{name} is not {what}: {cause} at line {}", error.line()))
}

/// `update` is the command that would add the output to `owner`.
pub(super) fn no_such_output<'a>(
    owner: &str,
    name: &str,
    existing: impl Iterator<Item = &'a String>,
    update: &str,
) -> Failure {
    let mut existing: Vec<_> = existing.map(String::as_str).collect();
    existing.sort_unstable();
    let guess = nearest(name, existing.iter().copied()).map(|meant| format!("did you mean `{meant}`? If not, "));
    let has = match existing.len() {
        0 => "none".to_owned(),
        1..=MAX_NAMES_LISTED => existing.join(", "),
        count => format!("{} and {} more", existing[..MAX_NAMES_LISTED].join(", "), count - MAX_NAMES_LISTED),
    };
    Failure::missing(format!("{owner} has no output `{name}`; it has {has}"))
        .with_hint(format!("{}it may need an update: run `{update}`", guess.unwrap_or_default()))
}
