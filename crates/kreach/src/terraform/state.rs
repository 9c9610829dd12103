//! Reads the Helm releases in a state, by asking the same Terraform for it. The state stays in memory.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::invocation::Invocation;

const MAX_STATE_BYTES: u64 = 128 << 20;
const PULL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(super) struct Release {
    pub name: String,
    pub namespace: String,
    /// The resource's address, as `terraform import` takes it.
    pub address: String,
    /// The address of its provider block.
    pub provider: String,
}

impl Release {
    pub(super) fn is_same(&self, other: &Self) -> bool {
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

/// Takes no lock, and so can run beside the Terraform that holds it.
pub(super) async fn releases(invocation: &Invocation) -> io::Result<Vec<Release>> {
    if invocation.has_option(&["state", "state-out"]) {
        return Err(io::Error::other("-state names a file of its own"));
    }
    let json = tokio::time::timeout(PULL_TIMEOUT, pull(invocation)).await??;
    tokio::task::spawn_blocking(move || parse(&json)).await?
}

async fn pull(invocation: &Invocation) -> io::Result<Vec<u8>> {
    let environment = invocation.environment.iter().filter(|(name, _)| {
        !["TF_CLI_ARGS", "TF_LOG"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    let mut command = Command::new(&invocation.program);
    // Under another name, so that it is not taken for a Terraform of the user's.
    command.arg0("kreach-state-reader").args(["state", "pull"]).current_dir(&invocation.folder);
    command.env_clear().envs(environment).env("CHECKPOINT_DISABLE", "1");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut child = command.spawn()?;
    let mut json = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_STATE_BYTES).read_to_end(&mut json).await?;
    }
    if child.wait().await?.success() { Ok(json) } else { Err(io::Error::other("`state pull` failed")) }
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
            releases.push(Release {
                name: instance.attributes.name.as_str().unwrap_or_default().to_owned(),
                namespace: instance.attributes.namespace.as_str().unwrap_or("default").to_owned(),
                address: format!("{module}helm_release.{}{index}", resource.name),
                provider: instance.provider.as_ref().or(resource.provider.as_ref()).cloned().unwrap_or_default(),
            });
        }
    }
    Ok(releases)
}
