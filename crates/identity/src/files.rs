//! Reads mappings from manifests. A mapping that is passed over would lose its entry, so anything that looks like one
//! and is not is an error.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use kreach_input::{InputError, Text, nearest};
use kreach_k8s::manifest_files;
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Mapping;
use super::mapping::{FORCE_ANNOTATION, IAMIdentityMapping, MappingSpec, TAKE_OVER_ANNOTATION};

const SPEC_FIELDS: [&str; 6] = ["arn", "rolearn", "userarn", "username", "groups", "accessPolicies"];
const POLICY_FIELDS: [&str; 2] = ["policy", "namespaces"];
const ARN_FIELDS: [&str; 3] = ["arn", "rolearn", "userarn"];
const TO_MEAN_NONE: &str = "to mean no mappings, which removes their entries, write `{kind: List, items: []}`";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    api_version: Option<String>,
    kind: Spanned<String>,
    #[serde(default)]
    metadata: Value,
    spec: Option<BTreeMap<String, Spanned<Value>>>,
    items: Option<Vec<Document>>,
    // Spec fields that are at the top level because of wrong indentation.
    username: Option<Value>,
    groups: Option<Value>,
    access_policies: Option<Value>,
}

/// The mappings in files, in folders at any depth, and on standard input for `-`.
pub fn load_mappings(paths: &[PathBuf]) -> Result<Vec<Mapping>, InputError> {
    let mut mappings = Vec::new();
    let mut seen = BTreeSet::new();
    for path in paths {
        let mut says_something = false;
        for file in manifest_files(path)? {
            let found = read_mappings(&Text::read_or_stdin(&file)?)?;
            says_something |= found.is_some();
            // One file can be reached twice, by a link or by two arguments.
            if seen.insert(file.canonicalize().unwrap_or(file)) {
                mappings.extend(found.into_iter().flatten());
            }
        }
        if !says_something {
            return Err(holds_nothing(&path.display().to_string()));
        }
    }
    Ok(mappings)
}

/// Empty input is an error. A failed generator prints nothing, and applying that would remove every mapping.
fn holds_nothing(name: &str) -> InputError {
    InputError::new(format!("{name} holds no IAMIdentityMapping")).with_hint(TO_MEAN_NONE)
}

/// The mappings in a file, passing over objects of other kinds. `None` if those are all that it has.
pub fn read_mappings(text: &Text) -> Result<Option<Vec<Mapping>>, InputError> {
    let mut mappings = Vec::new();
    let mut has_empty_list = false;
    let mut unread = VecDeque::from(text.yaml_documents::<Document>()?);
    if unread.is_empty() {
        return Err(holds_nothing(text.name()));
    }
    while let Some(mut document) = unread.pop_front() {
        let listed_kind = document.kind.value.strip_suffix("List");
        let may_list_mappings =
            listed_kind.is_some_and(|kind| kind.is_empty() || kind == IAMIdentityMapping::kind(&()));
        match document.items.take().filter(|_| listed_kind.is_some()) {
            Some(items) => {
                has_empty_list |= may_list_mappings && items.is_empty();
                items.into_iter().rev().for_each(|item| unread.push_front(item));
            }
            None if may_list_mappings => {
                let error = text.error_in(document.kind.referenced, "this List has no `items`");
                return Err(error.with_hint(TO_MEAN_NONE));
            }
            None => mappings.extend(mapping(text, document)?),
        }
    }
    Ok((has_empty_list || !mappings.is_empty()).then_some(mappings))
}

fn mapping(text: &Text, document: Document) -> Result<Option<Mapping>, InputError> {
    let kind = IAMIdentityMapping::kind(&());
    let version = IAMIdentityMapping::api_version(&());
    let here = |message: &str| text.error_in(document.kind.referenced, message);
    let given_version = document.api_version.as_deref().unwrap_or_default();
    if !document.kind.value.eq_ignore_ascii_case(&kind) && !given_version.starts_with(&*IAMIdentityMapping::group(&()))
    {
        return Ok(None);
    } else if document.kind.value != kind || given_version != version {
        return Err(
            here("this is not quite a mapping").with_hint(format!("write `apiVersion: {version}` and `kind: {kind}`"))
        );
    }

    let strays =
        [("username", &document.username), ("groups", &document.groups), ("accessPolicies", &document.access_policies)];
    if let Some((name, _)) = strays.iter().find(|(_, value)| value.is_some()) {
        return Err(here(&format!("`{name}` stands outside `spec`")).with_hint("indent it like the other fields"));
    }

    let fields = document.spec.unwrap_or_default();
    let mut known = serde_json::Map::new();
    for (name, Spanned { value, referenced, .. }) in fields {
        if let Some((unknown, valid)) = unknown_name(&name, &value) {
            let meant = nearest(unknown, valid.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
            let hint = meant.unwrap_or_else(|| format!("valid here: {}", valid.join(", ")));
            return Err(text.error_in(referenced, &format!("unknown name `{unknown}`")).with_hint(hint));
        }
        // One field at a time, so that a fault is shown at its own line.
        let field = MappingSpec::deserialize(serde_json::json!({ &name: value })).map_err(|error| {
            let hint = "groups are a list; quote a value that starts with `{{` or looks like a number";
            text.error_in(referenced, &format!("`{name}`: {error}")).with_hint(hint)
        })?;
        field.access().map_err(|why| text.error_in(referenced, &why))?;
        if ARN_FIELDS.contains(&&*name) && value.as_str().is_some_and(|arn| !arn.trim().is_empty()) {
            field.principal().map_err(|why| text.error_in(referenced, &why))?;
        }
        known.insert(name, value);
    }
    let spec = MappingSpec::deserialize(Value::Object(known)).map_err(|error| here(&error.to_string()))?;
    let principal = spec.principal().map_err(|why| here(&why))?;

    let place = format!("{}:{}", text.name(), document.kind.referenced.line());
    let name = document.metadata["name"].as_str();
    let is_set = |annotation: &&str| document.metadata["annotations"][annotation] == "true";
    let is_annotated = [FORCE_ANNOTATION, TAKE_OVER_ANNOTATION].iter().any(is_set);
    Ok(Some(Mapping {
        name: name.map_or_else(|| place.clone(), |name| format!("{name} ({place})")),
        spec,
        standing_annotation: is_annotated.then(|| name.map_or_else(|| principal.to_string(), str::to_owned)),
        ..Mapping::default()
    }))
}

/// A name in one field of a spec that means nothing, with the names that are valid in its place.
fn unknown_name<'a>(field: &'a str, value: &'a Value) -> Option<(&'a str, &'static [&'static str])> {
    let policies = value.as_array().filter(|_| field == "accessPolicies").into_iter().flatten();
    let in_policies = policies.filter_map(Value::as_object).flat_map(|policy| policy.keys());
    let mut names = in_policies.map(|name| (name.as_str(), &POLICY_FIELDS[..])).chain([(field, &SPEC_FIELDS[..])]);
    names.find(|(name, valid)| !valid.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: iamauthenticator.k8s.aws/v1alpha1\nkind: IAMIdentityMapping\nspec:\n  \
        arn: arn:aws:iam::111122223333:role/ops\n";

    fn read(yaml: &str) -> Result<Option<usize>, String> {
        let mappings = read_mappings(&Text::from_bytes("f", yaml.as_bytes()).unwrap());
        mappings.map(|found| found.map(|found| found.len())).map_err(|error| error.to_string())
    }

    #[test]
    fn lists_are_opened_and_other_kinds_passed_over() {
        let item = HEAD.replace('\n', "\n  ");
        assert_eq!(read(&format!("kind: Kustomization\n---\n{HEAD}---\nkind: List\nitems:\n- {item}")), Ok(Some(2)));
        assert_eq!(read("kind: List\nitems: []\n"), Ok(Some(0)));
        let nested = format!("kind: List\nitems:\n- kind: List\n  items:\n  - {}", item.replace('\n', "\n  "));
        assert_eq!(read(&nested), Ok(Some(1)));
        assert_eq!(read("kind: ConfigMapList\nitems: []\n"), Ok(None));
    }

    #[test]
    fn a_slip_is_an_error_at_its_line_and_never_a_mapping_less() {
        for (yaml, expected) in [
            (String::new(), "f holds no IAMIdentityMapping"),
            ("---\n# generated\n".to_owned(), "f holds no IAMIdentityMapping"),
            ("kind: List\nitems:\n".to_owned(), "f:1: this List has no `items`"),
            (HEAD.replace("IAMIdentity", "IamIdentity"), "f:2: this is not quite"),
            (HEAD.replace("IAMIdentity", "Identity"), "f:2: this is not quite"),
            (format!("{HEAD}  group: [a]\n"), "f:5: unknown name `group`"),
            (format!("{HEAD}  groups: a\n"), "f:5: `groups`"),
            (format!("{HEAD}  userarn: arn:aws:iam::111122223333:user/a\n"), "f:2: give exactly one"),
            (HEAD.replace("3333", "333"), "f:4: \"arn:aws:iam::11112222333:role/ops\" is not an IAM principal"),
            (format!("{HEAD}  accessPolicies: [{{policy: A, namespace: [b]}}]\n"), "f:5: unknown name `namespace`"),
            (format!("{HEAD}  accessPolicies: [{{policy: A, namespaces: []}}]\n"), "f:5: A lists no namespace"),
            (
                format!("{HEAD}  accessPolicies:\n  - policy: A\n    namespaces:\n    # - b\n"),
                "f:6: A lists no namespace",
            ),
            (format!("{HEAD}groups: [a]\n"), "f:2: `groups` stands outside"),
        ] {
            assert!(read(&yaml).is_err_and(|error| error.starts_with(expected)), "{yaml}: {:?}", read(&yaml));
        }
    }
}
