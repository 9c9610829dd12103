//! A laptop that can reach the API server with no route, so that kubectl works with and without kreach.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use kreach_lab::serve::Server;
use kreach_lab::{API_HOST, Authenticator, Cluster, Lab, Laptop, Outcome, User, lock};
use serde_json::{Value, json};
use tokio::net::TcpStream;

pub(crate) const WHO_AM_I: &str = "kubectl auth whoami -o jsonpath={.status.userInfo.username}";
pub(crate) const KUBECONFIG: &str = "../home/.kube/config";
pub(crate) const EXEC_V1: &str = "client.authentication.k8s.io/v1";
const KREACH_FAILED: i32 = 125;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Expect<'a> {
    /// Both log in as this user.
    User(&'a str),
    /// Both fail, and kreach gives this cause before it starts the command.
    Refusal(&'a str),
    /// A difference that the manual lists: only kreach fails, with this cause.
    OnlyKubectl(&'a str),
    /// A difference that the manual lists: only kubectl fails.
    OnlyKreach,
}

pub(crate) const ANA: Expect<'_> = Expect::User("ana");

pub(crate) struct Site {
    pub laptop: Laptop,
    pub cluster: Arc<Cluster>,
    /// A public port that leads to the API server.
    pub gateway: Server,
    token_prefix: String,
    revoked: Arc<Mutex<HashSet<String>>>,
    _authenticator: Arc<Authenticator>,
    mismatches: RefCell<Vec<String>>,
}

impl Site {
    pub(crate) fn new(lab: &Lab) -> Result<Self> {
        Self::with(lab, Laptop::new(lab)?)
    }

    pub(crate) fn with(lab: &Lab, laptop: Laptop) -> Result<Self> {
        let cluster = lab.cluster()?;
        let port = cluster.port;
        let gateway = Server::tcp(lab, lab.public_address(), move |mut client| async move {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?)
        })?;
        let token_prefix = format!("{}.", lab.unique("parity"));
        let revoked = Arc::<Mutex<HashSet<String>>>::default();
        let prefix = token_prefix.clone();
        let refused = revoked.clone();
        let authenticator: Arc<Authenticator> = Arc::new(move |token| {
            let name = token.split('.').nth(1).filter(|_| token.starts_with(&prefix))?;
            let user = User { name: name.to_owned(), groups: vec!["system:masters".to_owned()], arn: None };
            (!lock(&refused).contains(token)).then_some(user)
        });
        cluster.authenticate_with(&authenticator);
        kreach_lab::configure(&laptop, json!({ "kubeconfig": {} }), &json!({}))?;
        let mismatches = RefCell::default();
        Ok(Self { laptop, cluster, gateway, token_prefix, revoked, _authenticator: authenticator, mismatches })
    }

    /// An administrator's token.
    pub(crate) fn token(&self, user: &str) -> String {
        format!("{}{user}", self.token_prefix)
    }

    /// The API server may go on accepting it for ten seconds.
    pub(crate) fn revoke(&self, token: &str) {
        lock(&self.revoked).insert(token.to_owned());
    }

    /// A kubeconfig for the gateway, with these keys laid over its cluster.
    pub(crate) fn kubeconfig(&self, cluster_keys: &Value, user: &Value) -> String {
        let mut cluster = json!({
            "server": self.gateway.https_url(),
            "tls-server-name": API_HOST,
            "certificate-authority-data": self.cluster.ca_base64(),
        });
        cluster_keys.as_object().into_iter().flatten().for_each(|(key, value)| cluster[key] = value.clone());
        kreach_lab::kubeconfig(&cluster, user)
    }

    pub(crate) fn set_kubeconfig(&self, cluster_keys: &Value, user: &Value) -> Result<()> {
        self.laptop.write(KUBECONFIG, self.kubeconfig(cluster_keys, user)).map(drop)
    }

    pub(crate) fn set_cluster(&self, keys: &Value) -> Result<()> {
        self.set_kubeconfig(keys, &json!({ "token": self.token("ana") }))
    }

    pub(crate) fn set_user(&self, user: &Value) -> Result<()> {
        self.set_kubeconfig(&json!({}), user)
    }

    /// Gives the kubeconfig's user the program `plugin`, with these keys laid over its `exec`.
    pub(crate) fn set_plugin(&self, keys: &Value) -> Result<()> {
        self.set_user(&plugin_user(keys))
    }

    pub(crate) fn compare(&self, case: &str, expect: Expect<'_>) -> Result<()> {
        self.compare_after("", case, expect)
    }

    /// `start` is bash that comes before each side's command, such as `NAME=value`.
    pub(crate) fn compare_after(&self, start: &str, case: &str, expect: Expect<'_>) -> Result<()> {
        let kubectl = self.bash(&format!("{start} {WHO_AM_I}"))?;
        let kreach = self.bash(&format!("{start} kreach run -- {WHO_AM_I}"))?;
        self.judge(case, expect, &kubectl, &kreach);
        Ok(())
    }

    pub(crate) fn bash(&self, script: &str) -> Result<Outcome> {
        self.laptop.program("bash -c").arg(script).run()
    }

    pub(crate) fn judge(&self, case: &str, expect: Expect<'_>, kubectl: &Outcome, kreach: &Outcome) {
        let works = |side: &Outcome| side.status == Some(0);
        let is_refused = |cause| kreach.status == Some(KREACH_FAILED) && kreach.contains(cause);
        let holds = match expect {
            Expect::User(name) => [kubectl, kreach].iter().all(|side| works(side) && side.stdout == name),
            Expect::Refusal(cause) => !works(kubectl) && is_refused(cause),
            Expect::OnlyKubectl(cause) => works(kubectl) && is_refused(cause),
            Expect::OnlyKreach => !works(kubectl) && works(kreach),
        };
        self.check(holds, || format!("{case}: expected {expect:?} of\n{kubectl}\n{kreach}"));
    }

    /// Notes a mismatch and goes on, so that one run shows them all.
    pub(crate) fn check(&self, holds: bool, mismatch: impl FnOnce() -> String) {
        self.mismatches.borrow_mut().extend((!holds).then(mismatch));
    }

    pub(crate) fn finish(&self) -> Result<()> {
        let mismatches = self.mismatches.take();
        ensure!(mismatches.is_empty(), "{}", mismatches.join("\n\n"));
        Ok(())
    }
}

pub(crate) fn plugin_user(keys: &Value) -> Value {
    let mut exec = json!({ "apiVersion": EXEC_V1, "command": "plugin", "interactiveMode": "Never" });
    keys.as_object().into_iter().flatten().for_each(|(key, value)| exec[key] = value.clone());
    json!({ "exec": exec })
}

/// What a plugin prints.
pub(crate) fn exec_credential(status: &Value) -> Value {
    json!({ "apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status })
}
