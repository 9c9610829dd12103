//! Turns a value as Pulumi stores it into plain JSON. The signatures are those of `sdk/go/common/resource/sig`.

use std::collections::HashMap;

use base64::prelude::*;
use secrecy::{ExposeSecret, SecretSlice};
use serde_json::Value;

const SIGNATURE_KEY: &str = "4dabf18193072939515e22adb298388d";
const SECRET: &str = "1b47061264138c4ac30d75fd1eb44270";
const BYTE_STRING: &str = "803fd3297a5875dc03ca845dda5d2a98";
const NOT_KNOWN_YET: &str = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";
/// The JSON parser's own limit, which starts afresh in each secret's text.
const MAX_DEPTH: usize = 128;

/// JSON text, by its ciphertext.
pub(super) type Plaintexts<'a> = HashMap<&'a str, SecretSlice<u8>>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("has no value yet")]
    NotKnownYet,
    #[error("is damaged")]
    Damaged,
    #[error("is more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

fn secrets(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(_) if value[SIGNATURE_KEY] == SECRET => vec![value],
        Value::Object(fields) => fields.values().flat_map(secrets).collect(),
        Value::Array(items) => items.iter().flat_map(secrets).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn holds_secret(value: &Value) -> bool {
    !secrets(value).is_empty()
}

/// What must be decrypted before [`plain`] can read `value`.
pub(super) fn ciphertexts(value: &Value) -> Vec<&str> {
    secrets(value).into_iter().filter_map(|secret| secret["ciphertext"].as_str()).collect()
}

/// `plaintexts` is `None` inside a secret, where further secrets are not encrypted again.
pub(super) fn plain(value: &Value, plaintexts: Option<&Plaintexts>) -> Result<Value, Problem> {
    plain_at(0, value, plaintexts)
}

fn plain_at(depth: usize, value: &Value, plaintexts: Option<&Plaintexts>) -> Result<Value, Problem> {
    let plain = |inner: &Value, plaintexts: Option<&Plaintexts>| plain_at(depth + 1, inner, plaintexts);
    match value {
        _ if depth > MAX_DEPTH => Err(Problem::TooDeep),
        Value::String(text) if text == NOT_KNOWN_YET => Err(Problem::NotKnownYet),
        Value::Object(_) if value[SIGNATURE_KEY] == SECRET => {
            let json = match (value["ciphertext"].as_str(), plaintexts) {
                (Some(ciphertext), Some(plaintexts)) => plaintexts.get(ciphertext).map(ExposeSecret::expose_secret),
                (ciphertext, _) => ciphertext.or(value["plaintext"].as_str()).map(str::as_bytes),
            };
            plain(&json.and_then(|json| serde_json::from_slice(json).ok()).ok_or(Problem::Damaged)?, None)
        }
        Value::Object(_) if value[SIGNATURE_KEY] == BYTE_STRING => {
            let bytes = value["value"].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            Ok(String::from_utf8_lossy(&bytes.ok_or(Problem::Damaged)?).into())
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| Ok((name.clone(), plain(field, plaintexts)?))).collect()
        }
        Value::Array(items) => items.iter().map(|item| plain(item, plaintexts)).collect(),
        _ => Ok(value.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_opened_at_any_depth_and_only_the_outer_one_is_encrypted() {
        let inner = json!({ "pem": { SIGNATURE_KEY: SECRET, "ciphertext": "\"key\"" } }).to_string();
        let stored = json!([
            { "ssh": { SIGNATURE_KEY: SECRET, "ciphertext": "sealed" } },
            { SIGNATURE_KEY: SECRET, "plaintext": "22" },
            { SIGNATURE_KEY: BYTE_STRING, "value": "b3Bz" },
        ]);
        assert_eq!(ciphertexts(&stored), ["sealed"]);
        let plaintexts = Plaintexts::from([("sealed", inner.into_bytes().into())]);
        assert_eq!(plain(&stored, Some(&plaintexts)), Ok(json!([{ "ssh": { "pem": "key" } }, 22, "ops"])));
    }

    #[test]
    fn a_value_that_is_not_known_yet_is_never_taken_for_text() {
        assert_eq!(plain(&json!({ "id": NOT_KNOWN_YET }), None), Err(Problem::NotKnownYet));
    }

    #[test]
    fn secrets_inside_secrets_cannot_nest_without_end() {
        let wrap = |inner: Value| json!({ SIGNATURE_KEY: SECRET, "plaintext": format!("{}{inner}{}", "[".repeat(100), "]".repeat(100)) });
        assert!(plain(&wrap(json!(1)), None).is_ok());
        assert_eq!(plain(&wrap(wrap(json!(1))), None), Err(Problem::TooDeep));
    }
}
