//! Where the tutorial starts: a user who has a kubeconfig and an SSH login, and has yet to write a kreach.yaml.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Cluster, Kubelet, Lab, Scene, routes};

/// A cluster of its own, in which the pod `app` runs.
pub struct Tutorial {
    pub scene: Scene,
    _kubelet: Kubelet,
}

impl Tutorial {
    pub fn start(lab: &Lab) -> Result<Self> {
        let scene = behind_a_bastion(lab, Arc::new(Cluster::start(lab)?))?;
        scene.laptop.set_env("TF_VAR_namespace", "default");
        scene.laptop.unset_env("HELM_NAMESPACE");
        let kubelet = Kubelet::start(lab, &scene.cluster, "default")?;
        kubelet.log("Hello from a private cluster.");
        kubelet.end_log();
        Ok(Self { scene, _kubelet: kubelet })
    }
}

/// The user's context is `prod`, and their ssh_config leads to `bastion.example.com`.
pub fn behind_a_bastion(lab: &Lab, cluster: Arc<Cluster>) -> Result<Scene> {
    let scene = Scene::with_cluster(lab, routes::SSH, cluster)?;
    let laptop = &scene.laptop;
    let entry = scene.route.entry();
    let text = |path: &str| {
        let value = entry.pointer(&format!("/via/0/ssh/{path}")).and_then(|value| value.as_str());
        value.with_context(|| format!("the hop has no {path}"))
    };
    let (address, port) = (text("host")?, &entry["via"][0]["ssh"]["port"]);
    let kubeconfig = scene.cluster.kubeconfig(&json!({ "token": scene.cluster.admin_token }));
    for (file, content) in [
        (".kube/config", kubeconfig.replace("\"lab\"", "\"prod\"")),
        (".ssh/config", format!("Host bastion.example.com\n  HostName {address}\n  Port {port}\n  User ops\n")),
        (".ssh/id_ed25519", fs_err::read_to_string(text("key/file")?)?),
        (".ssh/known_hosts", format!("[{address}]:{port} {}\n", text("host-key")?)),
    ] {
        laptop.write(laptop.home().join(file), content)?;
    }
    fs_err::remove_file(laptop.project().join("kreach.yaml"))?;
    Ok(scene)
}
