//! What kreach's own reader takes, but kubectl or the API server would refuse.

use kreach_input::{InputError, Outline, Text};
use serde_json::Value;

const MAX_NAME: usize = 253;

/// `as_kubectl_reads` is the same object, read as YAML 1.1.
pub(super) fn faults(text: &Text, object: &Value, as_kubectl_reads: &Value, outline: &Outline) -> Vec<InputError> {
    let mut unquoted = Vec::new();
    find_unquoted(object, as_kubectl_reads, outline, &mut unquoted);
    let metadata = &object["metadata"];
    let place = outline.at("metadata");
    let mut texts = vec![(&metadata["name"], place.at("name"))];
    for section in ["labels", "annotations"] {
        let entries = metadata[section].as_object().into_iter().flatten();
        texts.extend(entries.map(|(key, value)| (value, place.at(section).at(key))));
    }
    texts.retain(|(value, _)| value.is_boolean() || value.is_number());
    unquoted.extend(texts.into_iter().map(|(value, place)| (value.to_string(), place.line())));

    let quote = |(word, line): (String, u64)| {
        text.error_at(line, 1, &format!("kubectl does not read `{word}` as text")).with_hint("put it in quotes")
    };
    let mut faults: Vec<_> = unquoted.into_iter().map(quote).collect();
    if let Some(name) = metadata["name"].as_str().filter(|name| !is_subdomain(name)) {
        let fault = text.error_at(place.at("name").line(), 1, &format!("Kubernetes does not take the name `{name}`"));
        faults
            .push(fault.with_hint("use a-z, 0-9, `-` and `.`, with a letter or digit at each end and beside each dot"));
    }
    faults
}

/// Collects each word that only kreach reads as text, with its line.
fn find_unquoted(ours: &Value, theirs: &Value, outline: &Outline, found: &mut Vec<(String, u64)>) {
    match ours {
        Value::String(word) if theirs.is_boolean() || theirs.is_number() => found.push((word.clone(), outline.line())),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_unquoted(item, &theirs[index], outline.at(index), found);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                find_unquoted(value, &theirs[key], outline.at(key), found);
            }
        }
        _ => {}
    }
}

/// Kubernetes' rule for the name of a custom object, from RFC 1123.
fn is_subdomain(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain) && label.ends_with(is_plain) && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= MAX_NAME && name.split('.').all(is_label)
}
