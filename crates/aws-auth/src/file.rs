//! Reads aws-auth from a manifest, as kubectl and the API server would, keeping the lines of the file.

use std::collections::BTreeMap;

use kreach_input::{InputError, Text};
use serde_saphyr::granit_parser::ScalarStyle;

use super::yaml::{self, Field, Node, Value};
use super::{ACCOUNTS, AwsAuth, NAME, NAMESPACE, ROLES, USERS};

impl AwsAuth {
    /// Finds the ConfigMap among a file's documents, or in a List.
    pub fn from_manifest(text: &Text) -> Result<Self, InputError> {
        // Only after a failure, since one inside mapRoles is part of what the cluster reads, and so for `lint` to show.
        Self::find_in(text).map_err(|error| text.misplaced_no_break_space().unwrap_or(error))
    }

    fn find_in(text: &Text) -> Result<Self, InputError> {
        let error = |line: usize, message: &str| text.error_at(line as u64, 1, message);
        let documents = yaml::documents(text.as_str(), usize::MAX).map_err(|fault| {
            text.unseen_fault(fault.line as u64, 1).unwrap_or_else(|| error(fault.line, &fault.message))
        })?;
        let listed = documents.iter().filter_map(|document| document.get("items")?.items()).flatten();
        let config_map = documents.iter().chain(listed).rfind(|object| is_aws_auth(object)).ok_or_else(|| {
            InputError::new(format!("{} holds no ConfigMap named {NAME} in {NAMESPACE}", text.name()))
                .with_hint("save one with `kubectl --namespace kube-system get configmap aws-auth --output yaml`")
        })?;

        // Read as it stands, this would be a ConfigMap that maps nobody and has no faults.
        let mut top = config_map.fields().into_iter().flatten();
        if let Some((key, field)) = top.find(|(key, _)| [ROLES, USERS, ACCOUNTS].contains(&key.trim())) {
            return Err(
                error(field.line, &format!("`{key}` stands outside `data`")).with_hint("indent it under `data`")
            );
        }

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
    let metadata = |key| object.get("metadata")?.get(key)?.string();
    object.get("kind").and_then(Node::string) == Some("ConfigMap")
        && metadata("name") == Some(NAME)
        && metadata("namespace").is_none_or(|namespace| namespace == NAMESPACE)
}

/// Only a `|` block has the same lines as its value; any other style is pointed at as a whole.
fn file_line(field: &Field, line: usize) -> usize {
    match *field.node.value {
        Value::Scalar { style: ScalarStyle::Literal, .. } => field.line + line,
        _ => field.line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "kind: ConfigMap\nmetadata: { name: aws-auth, namespace: kube-system }\ndata:\n  mapRoles: |\n    \
                         - rolearn: arn:aws:iam::111122223333:role/ops\n";

    fn roles(yaml: &str) -> Result<usize, String> {
        let read = AwsAuth::from_manifest(&Text::from_bytes("f", yaml.as_bytes()).unwrap());
        read.map(|aws_auth| aws_auth.roles.len()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_namesake_in_another_namespace_is_passed_over() {
        let namesake = "kind: ConfigMap\nmetadata: { name: aws-auth, namespace: staging }\n";
        assert_eq!(roles(&format!("{SAVED}---\n{namesake}")), Ok(1));
        assert_eq!(roles(namesake), Err("f holds no ConfigMap named aws-auth in kube-system".to_owned()));
    }

    #[test]
    fn a_key_that_lost_its_indentation_is_not_an_empty_config_map() {
        assert_eq!(
            roles(&SAVED.replace("  mapRoles", "mapRoles")),
            Err("f:4: `mapRoles` stands outside `data`".into())
        );
    }
}
