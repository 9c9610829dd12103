//! kreach's operator, installed from its own manifests and run with no more than the rights that they give.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, Lab, Process, Program, free_port};

/// No kubelet runs the Deployment, so its replicas are processes that log in as its service account.
pub struct Operator {
    kubeconfig: PathBuf,
}

pub struct Replica {
    pub process: Process,
    port: u16,
}

impl Operator {
    /// Applies what `kreach operator manifests` prints for `options`.
    pub fn install(lab: &Lab, cluster: &Cluster, options: &[&str]) -> Result<Self> {
        let manifests = lab.program(lab.kreach())?.args(["operator", "manifests"]).args(options).ok()?;
        Self::install_from(lab, cluster, &manifests, "kube-system")
    }

    /// For manifests that were changed, and whose service account is in `namespace`.
    pub fn install_from(lab: &Lab, cluster: &Cluster, manifests: &str, namespace: &str) -> Result<Self> {
        let applied = cluster.kubectl("apply --warnings-as-errors --output name --filename -").input(manifests).ok()?;
        let account = applied.lines().find_map(|name| name.strip_prefix("serviceaccount/")).context("no account")?;
        Self::as_account(lab, cluster, namespace, account)
    }

    /// For one that has been installed in another way.
    pub fn as_account(lab: &Lab, cluster: &Cluster, namespace: &str, account: &str) -> Result<Self> {
        cluster.kubectl("wait --for condition=Established --timeout 120s crd --all").ok()?;
        let token = cluster.kubectl("create token --namespace").args([namespace, account]).ok()?;
        let kubeconfig = lab.new_folder("operator")?.join("kubeconfig");
        fs_err::write(&kubeconfig, cluster.direct_kubeconfig(&json!({ "token": token.trim() })))?;
        Ok(Self { kubeconfig })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// `kreach operator`, to which a test may add before it calls [`Replica::start`].
    pub fn program(&self, lab: &Lab) -> Result<Program> {
        Ok(lab.program(lab.kreach())?.arg("operator").env("KUBECONFIG", &self.kubeconfig))
    }
}

impl Replica {
    pub fn start(program: Program) -> Result<Self> {
        let port = free_port();
        Self::listening_on(port, program.arg(format!("--listen=127.0.0.1:{port}")))
    }

    /// For a program that was already told its port. Waits until it is ready.
    pub fn listening_on(port: u16, program: Program) -> Result<Self> {
        let mut process = program.start()?;
        process.wait_until("the operator is ready", |_| get(port, "/readyz").ok())?;
        Ok(Self { process, port })
    }

    /// Fails unless the status is 200.
    pub fn get(&self, path: &str) -> Result<String> {
        get(self.port, path)
    }

    /// The value of a series, named with its labels as /metrics prints them.
    pub fn metric(&self, series: &str) -> Result<Option<f64>> {
        Ok(self.get("/metrics")?.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()))
    }
}

fn get(port: u16, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let mut reply = String::new();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: operator\r\nConnection: close\r\n\r\n")?;
    stream.read_to_string(&mut reply)?;
    let body = reply.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1.1 200"));
    Ok(body.with_context(|| format!("{path} answered {reply}"))?.1.to_owned())
}

/// An IAMIdentityMapping for a role of the lab's account.
pub fn role_mapping(name: &str, username: &str, groups: &[&str]) -> Value {
    json!({
        "apiVersion": "iamauthenticator.k8s.aws/v1alpha1",
        "kind": "IAMIdentityMapping",
        "metadata": { "name": name },
        "spec": { "rolearn": role_arn(name), "username": username, "groups": groups },
    })
}

/// `name` may start with a path.
pub fn role_arn(name: &str) -> String {
    format!("arn:aws:iam::{}:role/{name}", crate::aws::ACCOUNT)
}

/// Several objects as one manifest.
pub fn list(objects: impl IntoIterator<Item = Value>) -> String {
    json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) }).to_string()
}
