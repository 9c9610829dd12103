//! kreach.local.yaml: one person's changes to the team's file.

use std::path::{Path, PathBuf};

use kreach_input::{InputError, Text, nearest};
use serde_json::Value;

use super::cluster::SOURCE_KEYS;
use super::locate::check_owner;

/// The keys of an entry whose own keys are replaced one by one. Any other mapping there is a reference.
const MERGED: [&str; 6] = ["eks", "aks", "gke", "kubeconfig", "env", "forwards"];

/// Beside `NAME.yaml`, it is `NAME.local.yaml`.
pub fn personal_path(shared: &Path) -> Option<PathBuf> {
    Some(shared.with_extension("local").with_added_extension(shared.extension()?))
}

/// The same, if it exists, with either of YAML's extensions.
pub fn personal_file(shared: &Path) -> Option<PathBuf> {
    let usual = personal_path(shared)?;
    let spellings = [usual.clone(), usual.with_extension("yaml"), usual.with_extension("yml")];
    spellings.into_iter().find(|path| path.symlink_metadata().is_ok())
}

/// The two as one file, which has the personal one's name and lines of its own.
pub(super) fn lay_over(shared: &Text, personal: &Path) -> Result<Text, InputError> {
    check_owner(personal)?;
    let text = Text::read(personal)?;
    let mut whole: Value = shared.yaml()?.unwrap_or_default();
    let changes: Value = text.yaml()?.unwrap_or_default();
    for (name, keys) in changes["clusters"].as_object().into_iter().flatten() {
        check_is_not_a_typo(&text, name, keys, &whole["clusters"])?;
    }
    for name in changes["routes"].as_object().into_iter().flat_map(|routes| routes.keys()) {
        check_route_is_not_a_typo(&text, name, &whole["routes"], &changes)?;
    }
    if !changes.is_null() {
        merge(&mut whole, changes, &[]);
    }
    Text::from_bytes(text.name(), whole.to_string().as_bytes())
}

/// An entry that was meant to change another would otherwise be a new one, and leave that other as it was.
fn check_is_not_a_typo(text: &Text, name: &str, keys: &Value, known: &Value) -> Result<(), InputError> {
    let has_source = SOURCE_KEYS.into_iter().any(|key| keys.get(key).is_some());
    if has_source || known.get(name).is_some() {
        return Ok(());
    }
    let names = known.as_object().into_iter().flat_map(|entries| entries.keys().map(String::as_str));
    let hint = nearest(name, names).map_or_else(
        || "to add a cluster of your own, give it a source, such as `kubeconfig: {}`".to_owned(),
        |meant| format!("did you mean `{meant}`?"),
    );
    Err(InputError::new(format!("{}: the shared file has no cluster `{name}`", text.name())).with_hint(hint))
}

/// A route that is not the shared file's, and that this file does not use, changes nothing.
fn check_route_is_not_a_typo(text: &Text, name: &str, known: &Value, changes: &Value) -> Result<(), InputError> {
    let is_used = ["clusters", "defaults"]
        .into_iter()
        .any(|key| changes[key].to_string().contains(&Value::from(name).to_string()));
    let names = known.as_object().into_iter().flat_map(|routes| routes.keys().map(String::as_str));
    match nearest(name, names).filter(|meant| *meant != name && !is_used && known.get(name).is_none()) {
        Some(meant) => Err(InputError::new(format!("{}: the shared file has no route `{name}`", text.name()))
            .with_hint(format!("did you mean `{meant}`?"))),
        None => Ok(()),
    }
}

fn merge(into: &mut Value, change: Value, path: &[&str]) {
    let is_section = matches!(path, [] | ["defaults" | "routes" | "clusters"] | ["clusters", _]);
    let goes_deeper = is_section || matches!(path, ["defaults", key] | ["clusters", _, key] if MERGED.contains(key));
    match (into, change) {
        (Value::Object(old), Value::Object(new)) if goes_deeper => {
            for (key, value) in new {
                let path = [path, &[key.as_str()]].concat();
                if value.is_null() && matches!(path[..], [.., "env" | "forwards", _]) {
                    old.remove(&key);
                } else {
                    merge(old.entry(&key).or_insert(Value::Null), value, &path);
                }
            }
        }
        // All that was under it has been commented out.
        (_, Value::Null) if is_section => {}
        (into, change) => *into = change,
    }
}
