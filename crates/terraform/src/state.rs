//! Reads the Helm releases in a state or a saved plan, by asking the same Terraform for it. Both stay in memory.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::invocation::Invocation;

const MAX_STATE_BYTES: u64 = 128 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    /// The resource's address, as `terraform import` takes it.
    pub address: String,
    /// The address of its provider block.
    pub provider: String,
}

impl Release {
    pub fn is_same(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace == other.namespace
    }
}

#[derive(Deserialize)]
struct State {
    #[serde(default)]
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    provider: Option<String>,
    #[serde(default)]
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    index_key: Option<serde_json::Value>,
    /// OpenTofu writes it here for a provider block that has `for_each`.
    provider: Option<String>,
    #[serde(default)]
    attributes: Attributes,
}

/// Other kinds of resource give these names other types.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Attributes {
    name: serde_json::Value,
    namespace: serde_json::Value,
}

/// What a saved plan starts from.
pub struct SavedPlan {
    /// Those that its refresh left in the state.
    pub releases: Vec<Release>,
    pub variables: hcl::Map<String, hcl::Value>,
}

#[derive(Deserialize)]
struct PlanJson {
    #[serde(default)]
    variables: hcl::Map<String, Variable>,
    prior_state: Option<PriorState>,
    /// Not read. A state, which `show` prints just as readily, lacks it.
    #[serde(rename = "configuration")]
    _configuration: serde::de::IgnoredAny,
}

#[derive(Deserialize)]
struct Variable {
    value: hcl::Value,
}

#[derive(Deserialize)]
struct PriorState {
    values: Option<Values>,
}

#[derive(Deserialize)]
struct Values {
    root_module: ModuleJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ModuleJson {
    resources: Vec<ResourceJson>,
    child_modules: Vec<ModuleJson>,
}

#[derive(Deserialize)]
struct ResourceJson {
    address: String,
    mode: String,
    r#type: String,
    #[serde(default)]
    values: Attributes,
}

impl Attributes {
    fn release(&self, address: String, provider: String) -> Release {
        let name = self.name.as_str().unwrap_or_default().to_owned();
        Release { name, namespace: self.namespace.as_str().unwrap_or("default").to_owned(), address, provider }
    }
}

/// Takes no lock, and so can run beside the Terraform that holds it. The first of `file_options` that Terraform was
/// given names a file to read in place of the backend.
pub async fn releases(invocation: &Invocation, file_options: &[&str]) -> io::Result<Vec<Release>> {
    if let Some(file) = file_options.iter().find_map(|name| invocation.option(name)) {
        return releases_in(&invocation.folder.join(file)).await;
    }
    let json = tokio::time::timeout(READ_TIMEOUT, output_of(invocation, &["state", "pull"])).await??;
    tokio::task::spawn_blocking(move || parse(&json)).await?
}

pub async fn releases_in(file: &Path) -> io::Result<Vec<Release>> {
    let json = read_bounded(tokio::fs::File::open(file).await?).await?;
    tokio::task::spawn_blocking(move || parse(&json)).await?
}

/// The state's file, for a root with no backend. It must list what was `pulled`, which an encrypted one does not.
pub async fn local_file(invocation: &Invocation, pulled: &[Release]) -> Option<PathBuf> {
    const NAME: &str = "terraform.tfstate";
    // The file of that name in the data folder records the backend.
    if invocation.data_folder().join(NAME).exists() || invocation.has_option(&["state", "state-out"]) {
        return None;
    }
    let file = match invocation.workspace().as_str() {
        "default" => invocation.folder.join(NAME),
        workspace => invocation.folder.join("terraform.tfstate.d").join(workspace).join(NAME),
    };
    (releases_in(&file).await.ok()?.len() == pulled.len()).then_some(file)
}

/// `None` if it cannot be read.
pub async fn saved_plan(invocation: &Invocation, file: &str) -> Option<SavedPlan> {
    let path = invocation.folder.join(file);
    let arguments = ["show", "-json", path.to_str().filter(|_| path.is_file())?];
    let json = tokio::time::timeout(READ_TIMEOUT, output_of(invocation, &arguments)).await.ok()?.ok()?;
    let plan: PlanJson = tokio::task::spawn_blocking(move || serde_json::from_slice(&json)).await.ok()?.ok()?;
    let mut releases = Vec::new();
    let mut modules = Vec::from_iter(plan.prior_state.and_then(|state| state.values).map(|values| values.root_module));
    while let Some(module) = modules.pop() {
        let resources = module.resources.into_iter().filter(|it| it.mode == "managed" && it.r#type == "helm_release");
        releases.extend(resources.map(|resource| resource.values.release(resource.address, String::new())));
        modules.extend(module.child_modules);
    }
    let variables = plan.variables.into_iter().map(|(name, variable)| (name, variable.value)).collect();
    Some(SavedPlan { releases, variables })
}

async fn read_bounded(source: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_STATE_BYTES).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

async fn output_of(invocation: &Invocation, arguments: &[&str]) -> io::Result<Vec<u8>> {
    let environment = invocation.environment.iter().filter(|(name, _)| {
        !["TF_CLI_ARGS", "TF_LOG"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    let mut command = Command::new(&invocation.program);
    // It runs under another name, so that kreach does not take it for one of the user's Terraforms.
    kreach_os::child::set_name(command.as_std_mut(), "kreach-state-reader");
    command.args(arguments).current_dir(&invocation.folder);
    command.env_clear().envs(environment).env("CHECKPOINT_DISABLE", "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    kreach_os::child::own_group(command.as_std_mut());
    let mut child = command.spawn()?;
    let json = read_bounded(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).await?;
    if child.wait().await?.success() { Ok(json) } else { Err(io::Error::other(format!("`{}` failed", arguments[0]))) }
}

fn parse(json: &[u8]) -> io::Result<Vec<Release>> {
    // Nothing is printed before the first apply.
    if json.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    // The parser's own message could quote a secret.
    let state: State = serde_json::from_slice(json).map_err(|_| io::Error::other("the state is in an unknown form"))?;
    let mut releases = Vec::new();
    for resource in state.resources.iter().filter(|it| it.mode == "managed" && it.r#type == "helm_release") {
        let module = resource.module.as_ref().map(|module| format!("{module}.")).unwrap_or_default();
        for instance in &resource.instances {
            let index = instance.index_key.as_ref().map(|key| format!("[{key}]")).unwrap_or_default();
            let address = format!("{module}helm_release.{}{index}", resource.name);
            let provider = instance.provider.as_ref().or(resource.provider.as_ref()).cloned().unwrap_or_default();
            releases.push(instance.attributes.release(address, provider));
        }
    }
    Ok(releases)
}
