//! Writes the parts of a kreach.yaml that people will go on to edit.

use serde_json::Value;

/// The start of a new file.
pub(crate) const HEADER: &str = "\
# Where each cluster is, and how to get there. This file holds no secret, so check it in.
# Paths are relative to it. Any string may be a reference, such as {file: PATH} or {env: NAME}.
# `kreach schema` prints a JSON Schema of it for your editor.
version: 1
clusters:
";

/// YAML on one line, with quotes around all but the plainest words. Empty keys are left out.
pub(crate) fn flow(value: &Value) -> String {
    const KEYWORDS: [&str; 12] =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "nan", "infinity"];
    match value {
        Value::Object(keys) if keys.values().all(Value::is_null) => "{}".to_owned(),
        Value::Object(keys) => {
            let given = keys.iter().filter(|(_, value)| !value.is_null());
            format!(
                "{{ {} }}",
                given
                    .map(|(key, value)| format!("{}: {}", flow(&key.as_str().into()), flow(value)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        Value::String(word)
            if word.starts_with(|c: char| c.is_ascii_alphabetic())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !KEYWORDS.contains(&&*word.to_lowercase()) =>
        {
            word.clone()
        }
        other => other.to_string(),
    }
}
