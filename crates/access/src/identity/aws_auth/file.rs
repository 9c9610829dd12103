//! Reads aws-auth from a manifest, as kubectl and the API server would, keeping the lines of the file.

use std::collections::BTreeMap;

use kreach_input::{InputError, Text};
use serde_saphyr::granit_parser::ScalarStyle;

use super::AwsAuth;
use super::store::NAME;
use super::yaml::{self, Field, Node, Value};

impl AwsAuth {
    /// Finds the ConfigMap among a file's documents, or in a List.
    pub fn from_manifest(text: &Text) -> Result<Self, InputError> {
        let error = |line: usize, message: &str| text.error_at(line as u64, 1, message);
        let documents =
            yaml::documents(text.as_str(), usize::MAX).map_err(|fault| error(fault.line, &fault.message))?;
        let listed = documents.iter().filter_map(|document| document.get("items")?.items()).flatten();
        let config_map = documents.iter().chain(listed).rfind(|object| is_aws_auth(object)).ok_or_else(|| {
            InputError::new(format!("{} holds no ConfigMap named {NAME}", text.name()))
                .with_hint("save one with `kubectl --namespace kube-system get configmap aws-auth --output yaml`")
        })?;

        let no_fields = BTreeMap::new();
        let fields = match config_map.get("data").filter(|data| !data.is_null()) {
            Some(data) => data.fields().ok_or_else(|| error(data.line, "`data` must be a map"))?,
            None => &no_fields,
        };
        let mut data = BTreeMap::new();
        for (key, Field { line, node }) in fields {
            let value = node.string().or(node.is_null().then_some("")).ok_or_else(|| {
                error(*line, &format!("`{key}` is {}, and the API server accepts only a string", node.described()))
                    .with_hint(format!("write `{key}: |`"))
            })?;
            data.insert(key.clone(), value.to_owned());
        }

        let mut aws_auth = Self::read(data);
        let entries = aws_auth.roles.iter_mut().chain(&mut aws_auth.users).map(|entry| &mut entry.place);
        let accounts = aws_auth.accounts.iter_mut().map(|(_, place)| place);
        for place in entries.chain(accounts).chain(aws_auth.findings.iter_mut().map(|finding| &mut finding.place)) {
            place.file =
                fields.get(&place.key).map(|field| format!("{}:{}", text.name(), file_line(field, place.line)));
        }
        aws_auth.key_places =
            fields.iter().map(|(key, field)| (key.clone(), format!("{}:{}", text.name(), field.line))).collect();
        Ok(aws_auth)
    }
}

fn is_aws_auth(object: &Node) -> bool {
    let name = object.get("metadata").and_then(|metadata| metadata.get("name")?.string());
    object.get("kind").and_then(Node::string) == Some("ConfigMap") && name == Some(NAME)
}

/// Only a `|` block has the same lines as its value; any other style is pointed at as a whole.
fn file_line(field: &Field, line: usize) -> usize {
    match *field.node.value {
        Value::Scalar { style: ScalarStyle::Literal, .. } => field.line + line,
        _ => field.line,
    }
}
