//! An entry as lines that can be stored and compared, with whatever may be a secret left out.

use serde_json::Value;

use super::cluster::ClusterSpec;
use super::flow::flow;
use crate::digest::digest;

/// Keys whose text is a secret, or too long to read.
const HIDDEN: [&str; 3] = ["key", "from", "ca"];
const SECRET_OPTIONS: [&str; 4] = ["secret", "token", "password", "key"];

impl ClusterSpec {
    pub fn outline(&self) -> Vec<String> {
        let Value::Object(keys) = self.set_keys() else { return Vec::new() };
        let mut lines = Vec::new();
        for (key, mut value) in keys {
            hide(&key, &mut value);
            match (key.as_str(), value) {
                ("via", Value::Array(hops)) => {
                    lines.extend((1..).zip(hops).map(|(number, hop)| format!("hop {number}: {}", flow(&hop))));
                }
                ("destinations", Value::Array(items)) => {
                    lines.extend(items.iter().map(|item| format!("destination: {}", flow(item))));
                }
                (_, value) => lines.push(format!("{key}: {}", flow(&value))),
            }
        }
        lines
    }
}

fn hide(key: &str, value: &mut Value) {
    match value {
        Value::Object(variables) if key == "env" => {
            variables.values_mut().filter(|value| !value.is_object()).for_each(conceal);
        }
        Value::Object(keys) => keys.iter_mut().for_each(|(key, value)| hide(key, value)),
        Value::Array(items) => {
            let mut is_next_secret = false;
            for item in items {
                let word = item.as_str().unwrap_or_default().to_owned();
                let is_secret = is_next_secret || (names_a_secret(&word) && word.contains(['=', ' ']));
                is_next_secret = names_a_secret(&word) && !is_secret;
                if is_secret { conceal(item) } else { hide(key, item) }
            }
        }
        Value::String(text) if HIDDEN.contains(&key) || (text.contains("://") && text.contains('@')) => conceal(value),
        Value::String(text) if names_a_secret(text) => conceal(value),
        _ => {}
    }
}

/// Whether a command's argument, or a whole command line, has an option such as `--client-secret`.
fn names_a_secret(text: &str) -> bool {
    let options =
        text.split_whitespace().filter(|word| word.starts_with('-')).filter_map(|word| word.split('=').next());
    options.map(str::to_lowercase).any(|option| SECRET_OPTIONS.iter().any(|ending| option.ends_with(ending)))
}

/// Leaves enough to tell that it has changed.
fn conceal(value: &mut Value) {
    *value = format!("hidden-{}", &digest(value.take())[..4]).into();
}

#[cfg(test)]
mod tests {
    use kreach_input::Text;

    use super::*;

    #[test]
    fn it_shows_settings_and_references_but_no_secret() {
        let yaml = "{login: [x, --client-secret=hunter2, --token, hunter2], env: {A: hunter2, B: {env: C}}, kubeconfig: {from: 'token: hunter2'}, \
                    via: [{proxy: 'http://me:hunter2@p'}, {ssh: {host: a, key: hunter2}}]}";
        let spec: ClusterSpec = Text::from_bytes("f", yaml.as_bytes()).unwrap().yaml().unwrap().unwrap();
        let outline = spec.outline().join("\n");
        assert!(!outline.contains("hunter2"), "{outline}");
        assert!(outline.contains("hop 2: { ssh: { host: a") && outline.contains("B: { env: C }"), "{outline}");
    }
}
