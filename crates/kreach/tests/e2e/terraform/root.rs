//! A root with remote state and one installed release, on a laptop whose kubeconfig also knows another cluster.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use kreach_lab::routes::SSH;
use kreach_lab::serve::Server;
use kreach_lab::{Lab, Outcome, Process, Program, Scene, StateServer};
use serde_json::{Value, json};

/// What the user's own kubeconfig calls the cluster.
pub(super) const ARN: &str = "arn:aws:eks:eu-west-1:111122223333:cluster/prod";

pub(super) struct Root {
    scene: Scene,
    pub backend: StateServer,
    /// The public cluster that nobody names. Any connection to it is a fault.
    pub staging: Server,
    strays: Arc<AtomicUsize>,
}

impl Deref for Root {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Root {
    pub(super) fn installed(lab: &Lab) -> Result<Self> {
        let strays = Arc::new(AtomicUsize::new(0));
        let counter = strays.clone();
        let staging = Server::tcp(lab, lab.public_address(), move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            std::future::ready(Ok(()))
        })?;
        let root = Self { scene: Scene::new(lab, SSH)?, backend: StateServer::start(lab)?, staging, strays };
        root.log_in_with(&root.cluster.admin_token)?;
        root.set_route_timeout("25s")?;
        root.laptop.write("main.tf", include_str!("main.tf"))?;
        root.laptop.write("backend.tf", root.backend.backend())?;
        root.laptop.program("terraform init").ok()?;
        root.run("terraform apply -auto-approve").ok()?;
        Ok(root)
    }

    /// Writes the user's kubeconfig, in which `staging` is the current context.
    pub(super) fn log_in_with(&self, token: &str) -> Result<()> {
        let named = |name: &str, kind: &str, entry: Value| json!({ "name": name, kind: entry });
        let prod = json!({ "server": self.cluster.url(), "certificate-authority-data": self.cluster.ca_base64() });
        let staging = json!({ "server": self.staging.https_url(), "insecure-skip-tls-verify": true });
        let contexts = [ARN, "staging"].map(|name| named(name, "context", json!({ "cluster": name, "user": name })));
        let users = [ARN, "staging"].map(|name| named(name, "user", json!({ "token": token })));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "staging",
            "clusters": [named(ARN, "cluster", prod), named("staging", "cluster", staging)],
            "contexts": contexts,
            "users": users,
        });
        self.laptop.write("../home/.kube/config", kubeconfig.to_string()).map(drop)
    }

    pub(super) fn set_route_timeout(&self, timeout: &str) -> Result<()> {
        self.configure(&json!({ "kubeconfig": { "context": ARN }, "route-timeout": timeout }))
    }

    /// Its arguments start on line 3 of providers.tf.
    pub(super) fn set_helm_block(&self, arguments: &str) -> Result<()> {
        self.laptop
            .write("providers.tf", format!("provider \"helm\" {{\nkubernetes = {{\n{arguments}\n}}\n}}\n"))
            .map(drop)
    }

    /// Starts an apply of a new revision, and returns when helm is about to upgrade the release.
    pub(super) fn start_until_gate(&self, apply: Program, revision: usize) -> Result<Process> {
        let waiting = self.laptop.project().join("waiting");
        let _ = std::fs::remove_file(&waiting);
        self.laptop.write("closed", "")?;
        let mut apply = apply.env("TF_VAR_revision", revision.to_string()).start()?;
        apply.wait_until("Terraform reaches the gate", |_| waiting.exists().then_some(()))?;
        Ok(apply)
    }

    pub(super) fn open_gate(&self) -> Result<()> {
        Ok(fs_err::remove_file(self.laptop.project().join("closed"))?)
    }

    /// The promise: the release is installed and in the state, the lock is free, and `staging` was left alone.
    pub(super) fn is_unharmed(&self, outcome: Outcome) -> Result<()> {
        let check = || {
            ensure!(self.backend.state().contains("helm_release"), "the state lost the release");
            ensure!(self.has_release()?, "the release is gone");
            ensure!(!self.backend.is_locked(), "the state is still locked");
            ensure!(self.strays.load(Ordering::Relaxed) == 0, "a connection reached a cluster that was not named");
            ensure!(!self.laptop.project().join("next-step").exists(), "a later step ran");
            Ok(())
        };
        check().context(outcome)
    }
}
