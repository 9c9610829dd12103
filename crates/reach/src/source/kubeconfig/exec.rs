//! Runs a kubeconfig's exec plugin, as client-go would.

use std::io::IsTerminal;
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

use super::document::{Selection, given};
use crate::source::Credential;
use crate::spec::nullable;
use crate::{Ui, paths};

/// Long enough for a login in a browser.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Default, Serialize, Deserialize)]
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

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
}

impl Exec {
    pub(super) async fn run(&self, selection: &Selection, ui: &dyn Ui) -> Result<Credential, Failure> {
        let interactive =
            ui.can_ask() && std::io::stdin().is_terminal() && self.interactive_mode.as_deref() != Some("Never");
        let mut child = Command::new(paths::program(&selection.user_folder, &self.command))
            .args(&self.args)
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", self.info(selection, interactive))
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

    fn info(&self, selection: &Selection, interactive: bool) -> String {
        let mut spec = json!({ "interactive": interactive });
        if self.provide_cluster_info {
            let server = &selection.server;
            let mut cluster = json!({ "server": server.url, "config": selection.exec_config });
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
