//! The `credentialPluginPolicy` of kubectl's preferences file, which says which exec plugins may run.

use std::path::{Path, PathBuf};

use kreach_input::Text;
use kreach_net::Failure;
use kreach_os::paths;
use kreach_values::input_failure;
use serde::Deserialize;
use serde_json::Value;

use super::files::{clean, find_program};
use super::unset::given;

const API_VERSION: &str = "kubectl.config.k8s.io/v1beta1";
/// It has no policy.
const FIRST_API_VERSION: &str = "kubectl.config.k8s.io/v1alpha1";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    #[serde(deserialize_with = "given")]
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Allowed>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allowed {
    #[serde(deserialize_with = "given")]
    command: Option<String>,
    /// The former name of `command`.
    #[serde(deserialize_with = "given")]
    name: Option<String>,
}

/// Fails if kubectl would refuse to run `program`.
pub(super) fn permit(program: &Path) -> Result<(), Failure> {
    let Some((file, preference)) = load()? else { return Ok(()) };
    let faulty = |cause: &str| {
        Failure::invalid(format!("{}: {cause}", file.display())).with_hint("correct it; until then no plugin may run")
    };
    let allowed = match (preference.credential_plugin_policy.as_deref(), &preference.credential_plugin_allowlist) {
        (None | Some("AllowAll"), None) => return Ok(()),
        (Some("DenyAll"), None) => Vec::new(),
        (Some("Allowlist"), Some(list)) if !list.is_empty() => {
            list.iter().map(Allowed::path).collect::<Result<_, _>>().map_err(faulty)?
        }
        (Some("Allowlist"), _) => return Err(faulty("`credentialPluginAllowlist` is missing or empty")),
        (None | Some("AllowAll" | "DenyAll"), Some(_)) => {
            return Err(faulty("`credentialPluginAllowlist` needs `credentialPluginPolicy: Allowlist`"));
        }
        (Some(_), _) => return Err(faulty("`credentialPluginPolicy` is not AllowAll, DenyAll or Allowlist")),
    };
    let found = find_program(program);
    if allowed.iter().any(|entry| *entry == program || (found.is_some() && find_program(entry) == found)) {
        return Ok(());
    }
    let file = file.display();
    let program = program.display();
    Err(Failure::denied(format!("the `credentialPluginPolicy` of {file} does not allow the plugin {program}"))
        .with_hint("if you trust it, set the policy to Allowlist and list it under `credentialPluginAllowlist`"))
}

impl Allowed {
    fn path(&self) -> Result<&Path, &'static str> {
        let command = match (&self.command, &self.name) {
            (Some(command), Some(name)) if command != name => Err("an allowed plugin's `command` and `name` differ"),
            (Some(command), _) | (None, Some(command)) => Ok(Path::new(command)),
            (None, None) => Err("an allowed plugin has no `command`"),
        }?;
        let is_clean = clean(command).as_os_str() == command.as_os_str();
        is_clean.then_some(command).ok_or("an allowed plugin's path has a needless `.`, `..` or `/`")
    }
}

fn load() -> Result<Option<(PathBuf, Preference)>, Failure> {
    let named = std::env::var_os("KUBERC").filter(|value| !value.is_empty());
    let is_disabled = std::env::var("KUBECTL_KUBERC").is_ok_and(|value| value.eq_ignore_ascii_case("false"));
    let file = named.clone().map_or_else(|| paths::home().join(".kube/kuberc"), PathBuf::from);
    if is_disabled || file == Path::new("off") || (named.is_none() && !file.exists()) {
        return Ok(None);
    }
    let text = Text::read(&file).map_err(input_failure)?;
    // kubectl skips a damaged file. That is harmless only if the file was not meant to set a policy.
    if !text.as_str().contains("credentialPlugin") {
        return Ok(None);
    }
    Ok(Some((file, parse(&text)?)))
}

/// The first document of a kind that kubectl knows is the one that counts.
fn parse(text: &Text) -> Result<Preference, Failure> {
    let invalid = |cause: String| {
        Failure::invalid(format!("{}: {cause}", text.name())).with_hint("correct it; until then no plugin may run")
    };
    let documents: Vec<Value> = text.yaml_documents().map_err(input_failure)?;
    let is_known = |document: &&Value| {
        document["kind"] == "Preference"
            && [API_VERSION, FIRST_API_VERSION].iter().any(|it| document["apiVersion"] == *it)
    };
    match documents.iter().find(is_known) {
        Some(document) if document["apiVersion"] == API_VERSION => {
            Preference::deserialize(document).map_err(|error| invalid(error.to_string()))
        }
        Some(_) => Ok(Preference::default()),
        None if documents.is_empty() => Ok(Preference::default()),
        None => Err(invalid(format!("there is no `kind: Preference` with `apiVersion: {API_VERSION}`"))),
    }
}
