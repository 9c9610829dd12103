//! Runs a kubeconfig's exec plugin, as client-go would.

use std::io::IsTerminal;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::*;
use kreach_input::MAX_FILE_BYTES;
use kreach_net::Failure;
use kreach_net::tls::Trust;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::unset::given;
use crate::digest::digest;
use crate::source::{ApiServer, Credential};
use crate::spec::nullable;
use crate::{Ui, paths};

/// Long enough for a login in a browser.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(300);
/// A digest for each plugin that this process runs under.
const RUNNING_PLUGINS: &str = "KREACH_RUNNING_PLUGINS";

/// What a plugin needs from the rest of its kubeconfig.
pub(super) struct Surroundings<'a> {
    /// Where a relative command starts.
    pub folder: &'a Path,
    pub server: &'a ApiServer,
    pub config: Option<&'a serde_json::Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    api_version: String,
    pub command: String,
    #[serde(deserialize_with = "nullable")]
    pub args: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub env: Vec<Variable>,
    provide_cluster_info: bool,
    interactive_mode: Option<String>,
    #[serde(deserialize_with = "given")]
    install_hint: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

impl Exec {
    pub(super) async fn run(&self, around: &Surroundings<'_>, ui: &dyn Ui) -> Result<Credential, Failure> {
        let interactive =
            ui.can_ask() && std::io::stdin().is_terminal() && self.interactive_mode.as_deref() != Some("Never");
        let mut child = Command::new(paths::program(around.folder, &self.command))
            .args(&self.args)
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", self.info(around, interactive))
            .env(RUNNING_PLUGINS, self.running_with_this(around)?)
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                Failure::invalid(format!("cannot start the kubeconfig's plugin {}: {error}", self.command))
                    .with_hint(self.install_hint.as_deref().unwrap_or("install it, or put it on PATH"))
            })?;
        let mut output = Vec::new();
        let finished = async {
            if let Some(stdout) = child.stdout.take() {
                stdout.take(MAX_FILE_BYTES as u64).read_to_end(&mut output).await?;
            }
            child.wait().await
        };
        let cause = match tokio::time::timeout(PLUGIN_TIMEOUT, finished).await {
            Ok(Ok(status)) if status.success() => match Credential::from_exec_json(&output) {
                Ok(credential) => return Ok(credential),
                Err(failure) => failure.message,
            },
            Ok(Ok(status)) => status.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it was still running after {PLUGIN_TIMEOUT:?}"),
        };
        Err(Failure::denied(format!("the kubeconfig's plugin {} failed: {cause}", self.command))
            .with_hint("run it by hand to see why"))
    }

    /// A plugin may well be kreach, but one that comes back to itself would do so without end.
    fn running_with_this(&self, around: &Surroundings<'_>) -> Result<String, Failure> {
        let (running, this) =
            (std::env::var(RUNNING_PLUGINS).unwrap_or_default(), digest(json!([self, around.server.url])));
        if running.split(' ').any(|outer| outer == this) {
            return Err(Failure::invalid(format!(
                "the kubeconfig's plugin {} asks kreach for the credential that it should supply",
                self.command
            ))
            .with_hint("in kreach.yaml, give the cluster `eks`, `aks`, or a context with a login of its own"));
        }
        Ok(format!("{running} {this}"))
    }

    fn info(&self, around: &Surroundings<'_>, interactive: bool) -> String {
        let mut spec = json!({ "interactive": interactive });
        if self.provide_cluster_info {
            let server = around.server;
            let mut cluster = json!({ "server": server.url, "config": around.config });
            if let Some(name) = &server.tls_name {
                cluster["tls-server-name"] = name.as_str().into();
            }
            match &server.trust {
                Trust::Bundle(pem) => cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into(),
                Trust::Anyone => cluster["insecure-skip-tls-verify"] = true.into(),
                Trust::System => {}
            }
            spec["cluster"] = cluster;
        }
        json!({ "kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec }).to_string()
    }
}
