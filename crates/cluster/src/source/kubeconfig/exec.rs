//! Runs a kubeconfig's exec plugin, as client-go would.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::source::LendProxy;
use base64::prelude::*;
use kreach_cloud::cli;
use kreach_cloud::helper::{self, Job, RunError};
use kreach_input::{MAX_FILE_BYTES, Ui};
use kreach_net::tls::Trust;
use kreach_net::{Failure, FailureKind};
use kreach_os::{lock, paths};
use kreach_values::spec::nullable;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::time::timeout;

use super::unset::{given, items};
use super::{files, kuberc};
use crate::digest::digest;
use crate::source::{ApiServer, Credential};

/// Long enough for a login in a browser.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(300);
/// How long to wait for the end of its error output once a plugin has exited.
const LAST_WORDS: Duration = Duration::from_millis(100);
const KEPT_STDERR_BYTES: usize = 2000;
/// A digest for each plugin that this process runs under.
const RUNNING_PLUGINS: &str = "KREACH_RUNNING_PLUGINS";

/// What a plugin needs from the rest of its kubeconfig.
pub(super) struct Surroundings<'a> {
    /// Where a relative command starts.
    pub folder: &'a Path,
    pub server: &'a ApiServer,
    pub cluster: ForPlugins<'a>,
    pub lend_proxy: Option<&'a LendProxy>,
}

/// What else the cluster's entry has to say to plugins.
pub(super) struct ForPlugins<'a> {
    pub config: Option<&'a serde_json::Value>,
    pub proxy_url: Option<&'a str>,
    pub disable_compression: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    #[serde(deserialize_with = "nullable")]
    api_version: String,
    #[serde(deserialize_with = "nullable")]
    pub command: String,
    #[serde(deserialize_with = "items")]
    pub args: Vec<String>,
    #[serde(deserialize_with = "items")]
    pub env: Vec<Variable>,
    #[serde(deserialize_with = "nullable")]
    provide_cluster_info: bool,
    interactive_mode: Option<String>,
    #[serde(deserialize_with = "given")]
    install_hint: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    #[serde(deserialize_with = "nullable")]
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub value: String,
}

impl Exec {
    pub(super) async fn run(&self, around: &Surroundings<'_>, ui: &dyn Ui) -> Result<Credential, Failure> {
        let interactive =
            ui.can_ask() && std::io::stdin().is_terminal() && self.interactive_mode.as_deref() != Some("Never");
        let id = digest(json!([self, around.server.url]));
        kuberc::permit(&self.program(around.folder))?;
        let loan = around.lend_proxy.map(|lend| lend()).transpose().map_err(|error| {
            Failure::unreachable(format!("cannot open a proxy for the kubeconfig's plugin: {error}"))
        })?;
        let proxy = loan.as_ref().map(|loan| &loan.url);
        helper::run(&id, Job::LoginThatMayAsk, || self.run_once(around, interactive, proxy)).await
    }

    fn program(&self, folder: &Path) -> PathBuf {
        files::clean(&paths::program(folder, &self.command))
    }

    async fn run_once(
        &self,
        around: &Surroundings<'_>,
        interactive: bool,
        proxy: Option<&SecretString>,
    ) -> Result<Credential, RunError> {
        let mut child = self.start(around, interactive, proxy).map_err(RunError::Final)?;
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let said = Arc::<Mutex<Vec<u8>>>::default();
        // In a task, because a browser that the plugin has opened may keep the pipe long after the plugin has gone.
        let passing_on = tokio::spawn(pass_on(stderr, said.clone()));
        let mut output = Vec::new();
        let finished = async {
            if let Some(stdout) = stdout
                && stdout.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut output).await? > MAX_FILE_BYTES
            {
                return Err(std::io::Error::other(format!("its output is larger than {} MiB", MAX_FILE_BYTES >> 20)));
            }
            child.wait().await
        };
        let outcome = timeout(PLUGIN_TIMEOUT, finished).await;
        let _ = timeout(LAST_WORDS, passing_on).await;
        let failed = |cause: String| {
            Failure::denied(format!("the kubeconfig's plugin {} failed: {cause}", self.command))
                .with_hint("run it by hand to see why")
        };
        let cause = match outcome {
            Ok(Ok(status)) if status.success() => match Credential::from_exec_json(&output) {
                Ok(credential) => return Ok(credential),
                Err(failure) => failure.message,
            },
            // The plugin is not run again: the user has seen it fail, and may have answered its prompt.
            Ok(Ok(status)) if interactive => status.to_string(),
            Ok(Ok(status)) => {
                let said = String::from_utf8_lossy(&lock(&said)).into_owned();
                return Err(RunError::Exited { failure: failed(status.to_string()), said });
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it was still running after {PLUGIN_TIMEOUT:?}"),
        };
        Err(RunError::Final(failed(cause)))
    }

    fn start(
        &self,
        around: &Surroundings<'_>,
        interactive: bool,
        proxy: Option<&SecretString>,
    ) -> Result<Child, Failure> {
        let program = self.program(around.folder);
        let mut command = kreach_os::child::command(files::find_program(&program).as_ref().unwrap_or(&program));
        kreach_os::child::set_name(command.as_std_mut(), &program);
        command
            .args(&self.args)
            .envs(proxy.map(|url| ("KREACH_PROXY", url.expose_secret())))
            .envs(self.env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBERNETES_EXEC_INFO", self.info(around, interactive))
            .env(RUNNING_PLUGINS, self.running_with_this(around)?)
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        if !interactive {
            command.stdin(Stdio::null()).stderr(Stdio::piped());
        }
        command.spawn().map_err(|error| {
            let failure = cli::cannot_start(&format!("the kubeconfig's plugin {}", self.command), &error);
            match failure.kind {
                FailureKind::Unreachable => failure,
                _ => failure.with_hint(self.install_hint.as_deref().unwrap_or("install it, or put it on PATH")),
            }
        })
    }

    /// This plugin, and every way of writing it that kubectl turns into this one when it saves a kubeconfig in `folder`.
    pub(super) fn spellings(&self, folder: &Path) -> Vec<Self> {
        let modes = match self.interactive_mode.as_deref() {
            None | Some("" | "IfAvailable") => vec![None, Some(""), Some("IfAvailable")],
            other => vec![other],
        };
        let commands = command_spellings(&self.command, folder);
        let spelled = |command: &String, mode: &Option<&str>| Self {
            command: command.clone(),
            interactive_mode: mode.map(str::to_owned),
            ..self.clone()
        };
        commands.iter().flat_map(|command| modes.iter().map(move |mode| spelled(command, mode))).collect()
    }

    /// A plugin may well be kreach, but one that comes back to itself would do so without end.
    fn running_with_this(&self, around: &Surroundings<'_>) -> Result<String, Failure> {
        let running = std::env::var(RUNNING_PLUGINS).unwrap_or_default();
        let this = digest(json!([self, around.server.url]));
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
            let mut cluster = json!({ "server": server.url, "config": around.cluster.config });
            if let Some(url) = around.cluster.proxy_url {
                cluster["proxy-url"] = url.into();
            }
            if around.cluster.disable_compression {
                cluster["disable-compression"] = true.into();
            }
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

/// kubectl writes a path relative to the kubeconfig if it lies under that file's folder, and otherwise in full.
fn command_spellings(command: &str, folder: &Path) -> Vec<String> {
    let mut spellings = vec![command.to_owned()];
    if command.contains('/') {
        let full: PathBuf = folder.join(command).components().collect();
        spellings.push(full.display().to_string());
        for (steps_up, ancestor) in folder.ancestors().enumerate() {
            let Ok(rest) = full.strip_prefix(ancestor) else { continue };
            let relative = format!("{}{}", "../".repeat(steps_up), rest.display());
            spellings.push(format!("./{relative}"));
            // Without a slash it would be looked for on PATH.
            spellings.extend(relative.contains('/').then_some(relative));
        }
    }
    spellings
}

/// Shows the user what a plugin says, and keeps the last of it.
async fn pass_on(stderr: Option<ChildStderr>, said: Arc<Mutex<Vec<u8>>>) {
    let Some(mut stderr) = stderr else { return };
    let mut chunk = vec![0; KEPT_STDERR_BYTES];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        let _ = std::io::stderr().write_all(&chunk[..length]);
        let mut said = lock(&said);
        said.extend_from_slice(&chunk[..length]);
        let surplus = said.len().saturating_sub(KEPT_STDERR_BYTES);
        said.drain(..surplus);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_in_a_stored_record_still_names_the_plugin_that_kubectl_rewrote() {
        let stored = digest(json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "../bin/login", "args": [], "env": [],
            "provideClusterInfo": false, "interactiveMode": null, "installHint": null,
        }));
        let matches = |command: &str, mode: &str| {
            let written = json!({ "apiVersion": "client.authentication.k8s.io/v1beta1", "command": command, "interactiveMode": mode });
            let spellings = Exec::deserialize(written).unwrap().spellings("/home/ana/.kube".as_ref());
            spellings.iter().any(|exec| digest(json!(exec)) == stored)
        };
        assert!(matches("/home/ana/bin/login", "IfAvailable"));
        assert!(!matches("/home/ana/bin/login", "Always") && !matches("/bin/login", "") && !matches("login", ""));
    }
}
