//! A real etcd and kube-apiserver, on the private side. No controller runs.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::serve::{self, Server};
use crate::{Authority, Lab, Process, Program, free_port, lock};

/// The only name on the API server's certificate.
pub const API_HOST: &str = "api.lab.internal";

/// Who a token belongs to.
#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    /// The IAM caller, which aws-iam-authenticator adds to a login.
    pub arn: Option<String>,
}

/// Gives the user for a bearer token that it knows. It may block.
pub type Authenticator = dyn Fn(&str) -> Option<User> + Send + Sync;

pub struct Cluster {
    pub port: u16,
    /// A static token for the user `admin`, in `system:masters`.
    pub admin_token: String,
    /// Signs the serving certificate, and client certificates that the server accepts.
    pub authority: Authority,
    /// Signs only the certificate that the API server shows to kubelets.
    pub kubelet_client_authority: Authority,
    folder: PathBuf,
    kubectl: PathBuf,
    authenticators: Arc<Mutex<Vec<Weak<Authenticator>>>>,
    _webhook: Server,
    processes: Vec<Process>,
}

impl Cluster {
    /// A cluster of its own, for tests that change something cluster-wide. Others use [`Lab::cluster`].
    pub fn start(lab: &Lab) -> Result<Self> {
        Self::start_with(lab, "")
    }

    /// The same, with more flags for the API server.
    pub fn start_with(lab: &Lab, flags: &str) -> Result<Self> {
        let authenticators = Arc::default();
        let webhook = token_webhook(lab, Arc::clone(&authenticators))?;
        let webhook_url = format!("http://{}", webhook.address);
        let mut cluster = Self {
            port: free_port(),
            admin_token: format!("admin-{}", uuid::Uuid::new_v4().simple()),
            authority: Authority::new("kubernetes")?,
            kubelet_client_authority: Authority::new("kubelet clients")?,
            folder: lab.new_folder("cluster")?,
            kubectl: lab.tools().program("kubectl").context("the lab has no kubectl")?,
            authenticators,
            _webhook: webhook,
            processes: Vec::new(),
        };
        cluster.write_files(&webhook_url)?;

        let etcd = format!("http://127.0.0.1:{}", free_port());
        let peer = format!("http://127.0.0.1:{}", free_port());
        // This etcd is too old to be asked for its progress, without which a new watch can time out on a stale cache.
        let etcd_flags = format!(
            "--data-dir etcd --unsafe-no-fsync --listen-client-urls {etcd} --advertise-client-urls {etcd} \
             --listen-peer-urls {peer} --experimental-watch-progress-notify-interval 500ms"
        );
        let server_flags = format!(
            "--etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {} --advertise-address 192.0.2.1 \
             --endpoint-reconciler-type none --tls-cert-file api.crt --tls-private-key-file api.key \
             --client-ca-file ca.crt --token-auth-file tokens.csv --authorization-mode RBAC \
             --authentication-token-webhook-config-file webhook.json --authentication-token-webhook-version v1 \
             --authentication-token-webhook-cache-ttl 0s --service-account-key-file accounts.pub \
             --service-account-signing-key-file accounts.key --service-account-issuer https://{API_HOST} \
             --service-cluster-ip-range 10.96.0.0/16 --disable-admission-plugins ServiceAccount \
             --kubelet-preferred-address-types InternalIP --kubelet-client-certificate kubelet-client.crt \
             --kubelet-client-key kubelet-client.key {flags}",
            cluster.port
        );
        let start = |name, flags: String| {
            lab.program(name)?.args(flags.split_whitespace()).current_dir(&cluster.folder).start()
        };
        let etcd = start("etcd", etcd_flags)?;
        let mut server = start("kube-apiserver", server_flags)?;
        server.wait_until("the API server is ready", |_| {
            std::net::TcpStream::connect(("127.0.0.1", cluster.port)).ok()?;
            cluster.kubectl("get --raw /readyz").ok().ok()?;
            cluster.kubectl("get --raw /api/v1/namespaces/default").ok().ok()
        })?;
        cluster.processes = vec![server, etcd];
        Ok(cluster)
    }

    fn write_files(&self, webhook_url: &str) -> Result<()> {
        let serving = self.authority.server(&[API_HOST])?;
        let kubelet_client = self.kubelet_client_authority.client("kube-apiserver", "system:masters")?;
        let accounts = rcgen::KeyPair::generate()?;
        for (name, content) in [
            ("accounts.pub", accounts.public_key_pem()),
            ("accounts.key", accounts.serialize_pem()),
            ("ca.crt", self.authority.pem()),
            ("api.crt", serving.chain),
            ("api.key", serving.key),
            ("kubelet-client.crt", kubelet_client.chain),
            ("kubelet-client.key", kubelet_client.key),
            ("tokens.csv", format!("{},admin,admin,system:masters\n", self.admin_token)),
            ("webhook.json", kubeconfig(&json!({ "server": webhook_url }), &json!({}))),
            ("admin.json", self.direct_kubeconfig(&json!({ "token": self.admin_token }))),
        ] {
            fs_err::write(self.folder.join(name), content)?;
        }
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.host_and_port())
    }

    pub fn host_and_port(&self) -> String {
        format!("{API_HOST}:{}", self.port)
    }

    /// The CA bundle as kubeconfigs and EKS give it.
    pub fn ca_base64(&self) -> String {
        BASE64_STANDARD.encode(self.authority.pem())
    }

    /// A kubeconfig as a user would be given it, with this `user` entry. It works only through a route.
    pub fn kubeconfig(&self, user: &Value) -> String {
        kubeconfig(&json!({ "server": self.url(), "certificate-authority-data": self.ca_base64() }), user)
    }

    /// A kubeconfig for programs on the far side.
    pub fn direct_kubeconfig(&self, user: &Value) -> String {
        let server = format!("https://127.0.0.1:{}", self.port);
        let cluster =
            json!({ "server": server, "tls-server-name": API_HOST, "certificate-authority-data": self.ca_base64() });
        kubeconfig(&cluster, user)
    }

    /// kubectl as the admin, on the far side: for arranging and checking, behind kreach's back.
    pub fn kubectl(&self, arguments: &str) -> Program {
        let mut command = Command::new(&self.kubectl);
        command.env_clear().env("HOME", &self.folder).env("KUBECONFIG", self.folder.join("admin.json"));
        command.args(arguments.split_whitespace());
        Program::new(command, None, &self.folder)
    }

    pub fn new_namespace(&self, lab: &Lab) -> Result<String> {
        let name = lab.unique("ns");
        self.kubectl("create namespace").arg(&name).ok()?;
        Ok(name)
    }

    /// Asks `authenticator` about unknown tokens for as long as the caller keeps it alive.
    /// The API server remembers a success for ten seconds.
    pub fn authenticate_with(&self, authenticator: &Arc<Authenticator>) {
        lock(&self.authenticators).push(Arc::downgrade(authenticator));
    }
}

/// A kubeconfig whose one context, `lab`, has these entries.
pub fn kubeconfig(cluster: &Value, user: &Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{ "name": "lab", "cluster": cluster }],
        "users": [{ "name": "lab", "user": user }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
    });
    format!("{config:#}\n")
}

fn token_webhook(lab: &Lab, authenticators: Arc<Mutex<Vec<Weak<Authenticator>>>>) -> Result<Server> {
    Server::http(lab, Ipv4Addr::LOCALHOST, None, move |request| {
        let asked: Vec<_> = lock(&authenticators).iter().filter_map(Weak::upgrade).collect();
        async move {
            let review: Value = serde_json::from_slice(request.body()).unwrap_or_default();
            let find = move || asked.iter().find_map(|ask| ask(review["spec"]["token"].as_str()?));
            let status = match tokio::task::spawn_blocking(find).await.ok().flatten() {
                Some(user) => {
                    let extra = user.arn.map(|arn| json!({ "arn": [arn] }));
                    json!({ "authenticated": true, "user": { "username": user.name, "groups": user.groups, "extra": extra } })
                }
                None => json!({ "authenticated": false }),
            };
            serve::json(
                200,
                &json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status }),
            )
        }
    })
}
