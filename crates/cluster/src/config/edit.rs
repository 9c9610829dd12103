//! Sets keys of one entry in a kreach.yaml, and leaves every other line as it is.
//!
//! It works on lines, and then reads the result: one that does not mean exactly what was intended is refused.

use std::ops::Range;

use kreach_input::{InputError, Text};
use serde_json::{Map, Value, json};

use super::flow::{HEADER, flow};

const INDENT: usize = 2;

/// The entry's keys as they are written, or `None` if there is no such entry.
pub fn keys_of(text: &Text, cluster: &str) -> Result<Option<Value>, InputError> {
    Ok(document(text)?["clusters"].get(cluster).cloned())
}

/// Adds the entry if there is none. The lines of a key that is replaced are kept as comments.
pub fn set_keys(text: &Text, cluster: &str, keys: &Map<String, Value>) -> Result<Text, InputError> {
    let mut intended = document(text)?;
    let mut lines = Lines(text.as_str().lines().map(str::to_owned).collect());
    if intended.is_null() {
        intended = json!({ "version": 1 });
        lines.0.extend(HEADER.lines().map(str::to_owned));
    }
    let clusters = lines.find_or_add(None, "clusters");
    let entry = lines.find_or_add(Some(clusters), cluster);
    let mut has_changed = false;
    for (key, value) in keys {
        let slot = &mut intended["clusters"][cluster][key];
        if slot != value {
            *slot = value.clone();
            lines.set(entry, key, value);
            has_changed = true;
        }
    }
    let content = if has_changed { lines.0.join("\n") + "\n" } else { text.as_str().to_owned() };
    let edited = Text::from_bytes(text.name(), content.as_bytes())?;
    if document(&edited).ok() != Some(intended) {
        let keys: Vec<_> = keys.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        return Err(InputError::new(format!("kreach cannot edit `{cluster}` in {} safely", text.name())).with_hint(
            format!(
                "write `clusters` and that entry with one key on each line and no anchors, or add this by hand: {}",
                keys.join(", ")
            ),
        ));
    }
    Ok(edited)
}

fn document(text: &Text) -> Result<Value, InputError> {
    Ok(text.yaml()?.unwrap_or_default())
}

/// A key is known by the number of its line, and the document itself by `None`.
struct Lines(Vec<String>);

impl Lines {
    fn indent(&self, line: usize) -> usize {
        self.0[line].len() - self.0[line].trim_start().len()
    }

    fn has_content(&self, line: usize) -> bool {
        let text = self.0[line].trim();
        !(text.is_empty() || text.starts_with('#') || text == "---")
    }

    /// The lines under a key. Comments after the last belong to whatever comes next.
    fn body(&self, key: Option<usize>) -> Range<usize> {
        let Some(key) = key else { return 0..self.0.len() };
        // A list may be as far in as its key.
        let is_item = |line: usize| self.indent(line) == self.indent(key) && self.0[line].trim_start().starts_with('-');
        let content = (key + 1..self.0.len()).filter(|line| self.has_content(*line));
        let last = content.take_while(|line| self.indent(*line) > self.indent(key) || is_item(*line)).last();
        key + 1..last.unwrap_or(key) + 1
    }

    fn child_indent(&self, parent: Option<usize>) -> usize {
        let first = self.body(parent).find(|line| self.has_content(*line));
        first.map_or_else(|| parent.map_or(0, |parent| self.indent(parent) + INDENT), |line| self.indent(line))
    }

    fn find(&self, parent: Option<usize>, key: &str) -> Option<usize> {
        let spellings = [format!("{key}:"), format!("{}:", json!(key)), format!("'{key}':")];
        let is_key = |line: usize| spellings.iter().any(|start| self.0[line].trim_start().starts_with(start));
        let indent = self.child_indent(parent);
        self.body(parent).find(|line| self.indent(*line) == indent && is_key(*line))
    }

    fn find_or_add(&mut self, parent: Option<usize>, key: &str) -> usize {
        self.find(parent, key).unwrap_or_else(|| {
            let indent = self.child_indent(parent);
            // Comments that are further in belong to the key before.
            let is_inside =
                |line: &usize| *line < self.0.len() && self.indent(*line) > indent && !self.has_content(*line);
            let at = (self.body(parent).end..).find(|line| !is_inside(line)).unwrap_or_default();
            self.0.insert(at, format!("{}{}:", " ".repeat(indent), flow(&json!(key))));
            at
        })
    }

    fn set(&mut self, entry: usize, key: &str, value: &Value) {
        let margin = " ".repeat(self.child_indent(Some(entry)));
        let mut at = self.body(Some(entry)).end;
        if let Some(old) = self.find(Some(entry), key) {
            at = self.body(Some(old)).end;
            for line in &mut self.0[old..at] {
                *line = format!("{margin}# {}", line.strip_prefix(&margin).unwrap_or(line)).trim_end().to_owned();
            }
        }
        let new = match value.as_array().filter(|items| !items.is_empty()) {
            Some(items) => {
                let members = items.iter().filter_map(Value::as_object).flatten();
                let items = members.map(|(kind, keys)| format!("{margin}  - {kind}: {}", flow(keys)));
                [format!("{margin}{key}:")].into_iter().chain(items).collect()
            }
            None => vec![format!("{margin}{key}: {}", flow(value))],
        };
        self.0.splice(at..at, new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(yaml: &str) -> Result<String, InputError> {
        let keys = json!({ "tls": "local", "via": [{ "lambda": { "function": "no" } }] });
        let text = Text::from_bytes("kreach.yaml", yaml.as_bytes()).unwrap();
        Ok(set_keys(&text, "prod", keys.as_object().unwrap())?.as_str().to_owned())
    }

    #[test]
    fn every_line_is_kept_and_an_old_route_becomes_a_comment() {
        let before = "# top\nclusters:\n    'prod': # live\n        via:\n        - ssh: {host: a} # old\n\n    # next\n    dev: {}";
        let after = "# top\nclusters:\n    'prod': # live\n        # via:\n        # - ssh: {host: a} # old\n        \
                     via:\n          - lambda: { function: \"no\" }\n        tls: local\n\n    # next\n    dev: {}\n";
        assert_eq!(set(before).unwrap(), after);
        assert_eq!(set(after).unwrap(), after);
    }

    #[test]
    fn an_entry_or_a_whole_file_is_added() {
        for before in ["", "# only a comment", "version: 1", "clusters:\n  production: {}\nversion: 1\n"] {
            let after = set(before).unwrap();
            assert!(after.contains("\n  prod:\n    tls: local\n    via:\n"), "{before}");
            assert!(before.lines().all(|line| after.lines().any(|kept| kept == line)), "{after}");
        }
    }

    #[test]
    fn a_layout_that_lines_cannot_change_is_refused() {
        for before in [
            "clusters: {prod: {}}",
            "clusters:\n  prod: {lazy: true}",
            "clusters:\n  prod: &a\n    lazy: true\n  b: *a",
        ] {
            assert!(set(before).unwrap_err().hint().unwrap().contains("by hand"), "{before}");
        }
    }
}
