//! Reads a `kreach_tunnel` block. Terraform sends it as a MessagePack map of every attribute, in which an unknown value
//! is an extension, and an untyped attribute is a pair of its type and its value.

use std::path::{Path, PathBuf};
use std::time::Duration;

use kreach_input::{InputError, Text};
use kreach_reach::config::{self, ClusterSpec, Config, Entry};
use rmpv::Value;
use serde_json::{Map, Value as Json, json};

use crate::schema::INLINE;

const LONGEST_WAIT: u64 = 3600;
/// What messages call a cluster that is given inline.
const INLINE_NAME: &str = "inline";

pub(crate) struct Settings(Vec<(Value, Value)>);

impl Settings {
    pub(crate) fn decode(mut msgpack: &[u8]) -> Option<Self> {
        rmpv::decode::read_value(&mut msgpack).ok()?.try_into().ok().map(Self)
    }

    /// Checks what can be checked without a file or a network. Values that are unknown are checked once they are known.
    pub(crate) fn check(&self) -> Result<(), InputError> {
        if self.0.iter().all(|(_, value)| is_known(value)) {
            self.wait()?;
            self.inline(Path::new("."))?;
        }
        Ok(())
    }

    /// Relative paths start at `here`.
    pub(crate) fn entry(&self, here: &Path) -> Result<Entry, InputError> {
        if let Some(entry) = self.inline(here)? {
            return Ok(entry);
        }
        let from_env = || std::env::var_os("KREACH_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = match self.get("config").and_then(Value::as_str).map(PathBuf::from).or_else(from_env) {
            Some(path) => path,
            None => config::locate(here)?.ok_or_else(|| {
                InputError::new(format!("there is no {} in {} or above it", config::FILE_NAME, here.display()))
                    .with_hint("name one with `config`, or give `eks` and `via` inline")
            })?,
        };
        Config::load(&path)?.entry(self.get("cluster").and_then(Value::as_str))
    }

    pub(crate) fn wait(&self) -> Result<Duration, InputError> {
        let seconds = self.get("wait_seconds").map_or(Some(0), Value::as_u64).filter(|time| *time <= LONGEST_WAIT);
        seconds
            .map(Duration::from_secs)
            .ok_or_else(|| InputError::new(format!("`wait_seconds` must be a whole number from 0 to {LONGEST_WAIT}")))
    }

    /// The block with these attributes filled in. Terraform requires the others back exactly as it sent them.
    pub(crate) fn with_results(mut self, results: Vec<(&str, Value)>) -> Vec<u8> {
        for (name, value) in results {
            self.0.retain(|(key, _)| key.as_str() != Some(name));
            self.0.push((name.into(), value));
        }
        let mut msgpack = Vec::new();
        // Writing to a vector cannot fail.
        let _ = rmpv::encode::write_value(&mut msgpack, &Value::Map(self.0));
        msgpack
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, value)| key.as_str() == Some(name) && !value.is_nil()).map(|(_, value)| value)
    }

    fn inline(&self, root: &Path) -> Result<Option<Entry>, InputError> {
        let given =
            INLINE.into_iter().filter_map(|name| Some((name.into(), self.get(name)?.as_array()?.get(1)?.clone())));
        let entry = to_json(&Value::Map(given.collect()), false);
        let Some(first) = entry.as_object().and_then(|keys| keys.keys().next()) else { return Ok(None) };
        if let Some(other) = ["cluster", "config"].into_iter().find(|name| self.get(name).is_some()) {
            return Err(InputError::new(format!("`{}` cannot be used with `{other}`", first.replace('-', "_")))
                .with_hint("either name a cluster in kreach.yaml, or give all of it inline"));
        }
        // JSON is YAML, so this is read exactly as kreach.yaml is.
        let document = json!({ "clusters": { INLINE_NAME: entry } }).to_string();
        let text = Text::from_bytes("kreach_tunnel", document.as_bytes())?.secret();
        let config = Config::parse(&text, root).map_err(|error| explain(entry).unwrap_or(error))?;
        config.entry(None).map(Some)
    }
}

/// An error in secret text names no key, so a mistake of shape is found again in a copy that holds no secret.
fn explain(mut entry: Json) -> Option<InputError> {
    fn hide(value: &mut Json) {
        match value {
            Json::String(text) => *text = "(hidden)".to_owned(),
            Json::Array(items) => items.iter_mut().for_each(hide),
            Json::Object(entries) => entries.values_mut().for_each(hide),
            _ => {}
        }
    }
    entry.as_object_mut()?.iter_mut().filter(|(key, _)| *key != "route-timeout").for_each(|(_, value)| hide(value));
    Text::from_bytes("kreach_tunnel", entry.to_string().as_bytes()).ok()?.yaml::<ClusterSpec>().err()
}

fn is_known(value: &Value) -> bool {
    match value {
        Value::Ext(..) => false,
        Value::Array(items) => items.iter().all(is_known),
        Value::Map(entries) => entries.iter().all(|(_, value)| is_known(value)),
        _ => true,
    }
}

/// As in HCL, a null is the same as absent, and a key may be spelt with underscores. Keys that are the user's own, as
/// those of `tags` are, stay `verbatim`.
fn to_json(value: &Value, verbatim: bool) -> Json {
    match value {
        Value::Boolean(flag) => (*flag).into(),
        Value::Integer(number) => number.to_string().into(),
        Value::F64(number) => (*number).into(),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(|item| to_json(item, false)).collect(),
        Value::Map(entries) => {
            let entries = entries.iter().filter(|(_, value)| !value.is_nil()).map(|(key, value)| {
                let key = key.as_str().unwrap_or_default();
                (if verbatim { key.to_owned() } else { key.replace('_', "-") }, to_json(value, key == "tags"))
            });
            entries.collect::<Map<_, _>>().into()
        }
        _ => Json::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_msgpack(json: &Json) -> Value {
        match json {
            Json::String(text) if text == "unknown" => Value::Ext(0, vec![0]),
            Json::String(text) => text.as_str().into(),
            Json::Number(number) => number.as_i64().unwrap().into(),
            Json::Array(items) => Value::Array(items.iter().map(to_msgpack).collect()),
            Json::Object(map) => {
                Value::Map(map.iter().map(|(key, it)| (key.as_str().into(), to_msgpack(it))).collect())
            }
            _ => Value::Nil,
        }
    }

    fn refusal(block: &Json) -> Option<String> {
        let error = Settings(to_msgpack(block).try_into().unwrap()).check().err()?;
        Some(format!("{error} | {}", error.hint().unwrap_or_default()))
    }

    #[test]
    fn underscores_and_nulls_are_read_as_in_hcl_but_tags_keep_their_names() {
        let written = json!({ "role_arn": "a_b", "region": null, "tags": { "cost_centre": 7 } });
        let expected = json!({ "role-arn": "a_b", "tags": { "cost_centre": "7" } });
        assert_eq!(to_json(&to_msgpack(&written), false), expected);
    }

    #[test]
    fn mistakes_are_named_without_quoting_a_secret() {
        for (block, expected) in [
            (json!({ "via": ["type", [{ "ssh": { "key": "hunter2", "hots": "a" } }]] }), "did you mean `host`?"),
            (json!({ "via": ["type", [{ "ssh": ["hunter2"] }]] }), "kreach_tunnel"),
            (json!({ "cluster": "prod", "via": ["type", []] }), "`via` cannot be used with `cluster`"),
            (json!({ "route_timeout": ["type", 300] }), "between 1s and 45s"),
            (json!({ "wait_seconds": -1 }), "from 0 to 3600"),
        ] {
            let refusal = refusal(&block).unwrap();
            assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn unknown_and_null_values_pass() {
        assert_eq!(refusal(&json!({ "via": ["type", [{ "ssh": { "port": "unknown" } }]] })), None);
        assert_eq!(refusal(&json!({ "cluster": "prod", "via": null, "eks": ["type", null] })), None);
    }
}
