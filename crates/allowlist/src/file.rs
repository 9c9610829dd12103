//! Finds the allowlist in a file or a folder of Kubernetes manifests.

use std::collections::BTreeSet;
use std::path::Path;

use kreach_input::{InputError, Text};
use kreach_k8s::manifest_files;
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::lint::resembles_allowlist;
use super::spec::{Allowlist, Spec};

/// Unlike [`Allowlist`], refuses a key that belongs under `spec` but lost its indentation.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Manifest {
    api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    metadata: kube::api::ObjectMeta,
    spec: Spec,
    #[serde(rename = "status")]
    _status: Option<Value>,
}

/// The allowlist called `name`, or the only one. Objects of other kinds are passed over.
pub fn read(text: &Text, name: Option<&str>) -> Result<Allowlist, InputError> {
    chosen(manifests(text)?, text.name(), name)
}

/// The same from a file, from a folder at any depth, or from standard input for `-`.
pub fn read_from(path: &Path, name: Option<&str>) -> Result<Allowlist, InputError> {
    if !path.is_dir() {
        return read(&Text::read_or_stdin(path)?, name);
    }
    let mut lists = Vec::new();
    let mut seen = BTreeSet::new();
    for file in manifest_files(path)? {
        // A link can lead to a file a second time.
        if seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
            lists.extend(manifests(&Text::read(&file)?)?);
        }
    }
    chosen(lists, &path.display().to_string(), name)
}

fn chosen(mut lists: Vec<Manifest>, file: &str, name: Option<&str>) -> Result<Allowlist, InputError> {
    let names: Vec<_> = lists.iter().filter_map(|list| list.metadata.name.clone()).collect();
    lists.retain(|list| name.is_none() || list.metadata.name.as_deref() == name);
    let choose = |message| InputError::new(message).with_hint(format!("choose with --name: {}", names.join(", ")));
    let Manifest { api_version, metadata, spec, .. } = match (lists.pop(), name) {
        (Some(list), _) if lists.is_empty() => list,
        (Some(_), Some(name)) => {
            let message = format!("{file} holds several APIAllowlist objects called `{name}`");
            return Err(InputError::new(message).with_hint("give each its own name, or name one file"));
        }
        (Some(_), None) => return Err(choose(format!("{file} holds several APIAllowlist objects"))),
        (None, Some(name)) => return Err(choose(format!("{file} holds no APIAllowlist called `{name}`"))),
        (None, None) => return Err(InputError::new(format!("{file} holds no object with `kind: APIAllowlist`"))),
    };
    let known = Allowlist::api_version(&());
    if api_version != known {
        return Err(InputError::new(format!("{file}: this kreach reads {known}, not {api_version}")));
    }
    Ok(Allowlist { metadata, spec, status: None })
}

fn manifests(text: &Text) -> Result<Vec<Manifest>, InputError> {
    let is_allowlist = |object: &Value| object["kind"] == *Allowlist::kind(&());
    let documents: Vec<Spanned<Value>> = text.yaml_documents()?;
    if documents.iter().all(|document| is_allowlist(&document.value)) {
        // Parsed straight from the text, errors have a line of their own.
        return text.yaml_documents();
    }
    let mut manifests = Vec::new();
    for Spanned { value, referenced, .. } in &documents {
        // `kubectl get -o yaml` wraps objects in a List.
        let objects = value["items"].as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        if let Some(misspelt) = objects.iter().find(|object| resembles_allowlist(object) && !is_allowlist(object)) {
            let message =
                format!("this holds no object with `kind: APIAllowlist`, but one of kind {}", misspelt["kind"]);
            return Err(text.error_in(*referenced, &message).with_hint("correct its kind"));
        }
        for object in objects.iter().filter(|object| is_allowlist(object)) {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let fault = |error| text.error_in(*referenced, &format!("in the APIAllowlist `{name}`: {error}"));
            manifests.push(Manifest::deserialize(object).map_err(fault)?);
        }
    }
    Ok(manifests)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::check;

    const EDGE: &str = "apiVersion: kreach.dev/v1alpha1\nkind: APIAllowlist\nmetadata: { name: edge }\nspec:\n  \
                        target: { aws: { securityGroup: sg-1 } }\n  from:\n    - cidr: 10.0.0.1/8\n";

    /// The warnings, or the error.
    fn outcome(yaml: &str, name: Option<&str>) -> Result<Vec<String>, String> {
        let list = read(&Text::from_bytes("a.yaml", yaml.as_bytes()).unwrap(), name);
        let list = list.map_err(|error| format!("{error}; {}", error.hint().unwrap_or_default()))?;
        check(&list).map(|checked| checked.warnings).map_err(|failure| failure.one_line())
    }

    #[test]
    fn the_allowlist_is_found_among_other_objects_however_the_file_was_saved() {
        let masked = Ok(vec!["10.0.0.1/8 has host bits set, and is taken as 10.0.0.0/8".to_owned()]);
        assert_eq!(outcome(&format!("\u{feff}{}", EDGE.replace('\n', "\r\n")), None), masked);
        assert_eq!(outcome(&format!("---\nkind: Namespace\n---\n{EDGE}---\n"), None), masked);
        assert_eq!(outcome(&format!("{EDGE}---\n{}", EDGE.replace("edge", "core")), Some("core")), masked);
    }

    #[test]
    fn each_mistake_is_named() {
        for (from, to, expected) in [
            ("securityGroup", "securitygroup", "a.yaml:5: unknown name `securitygroup`; did you mean `securityGroup`?"),
            ("  from:", "exclusive: true\n  from:", "a.yaml:"),
            ("10.0.0.1/8", "10.0.0.1/33", "spec.from[0]: \"10.0.0.1/33\" is not an address or a CIDR"),
            ("cidr: 10.0.0.1/8", "ownNAT:", "`ownNAT: {}`"),
            ("cidr: 10.0.0.1/8", "nat: { aws: { vpcTags: {} } }", "names no network and no gateway"),
            ("\n    - cidr: 10.0.0.1/8", " []", "spec.from must have 1 to 1000 sources"),
            ("sg-1", "''", "a name or id is empty"),
            ("sg-1 }", "sg-1 }, eks: { name: a }", "spec.target: give exactly one"),
            ("edge", "Edge One", "metadata.name must be"),
            ("v1alpha1", "v2", "this kreach reads kreach.dev/v1alpha1"),
            ("APIAllowlist", "Allowlist", "holds no object with `kind: APIAllowlist`"),
        ] {
            let error = outcome(&EDGE.replace(from, to), None).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert!(outcome(&format!("{EDGE}---\n{EDGE}"), None).unwrap_err().contains("choose with --name"));
        let misspelt = format!("{EDGE}---\n{}", EDGE.replace("APIAllowlist", "APIAllowList"));
        assert!(outcome(&misspelt, None).unwrap_err().contains("one of kind \"APIAllowList\""));
        let error = outcome(&format!("kind: Namespace\n---\n{EDGE}  prot: 1\n"), None).unwrap_err();
        assert!(error.starts_with("a.yaml:3: in the APIAllowlist `edge`: unknown field `prot`"), "{error}");
    }
}
