//! An EKS cluster named `prod`, created by the cloud's admin, and a desk from which to manage it.

use std::sync::Arc;

use anyhow::{Context, Result};
use kreach_lab::aws::eks::{AccessEntries, Eks};
use kreach_lab::aws::{ACCOUNT, Cloud, Keys};
use kreach_lab::operator::role_arn;
use kreach_lab::{Cluster, Lab, Laptop, Outcome, Program, Sshd, wait_for};
use serde_json::{Value, json};

pub(super) const NODE_USER: &str = "system:node:{{EC2PrivateDNSName}}";
pub(super) const NODE_GROUPS: [&str; 2] = ["system:bootstrappers", "system:nodes"];
pub(super) const NODES: &str = "# added by the node group
- rolearn: ROLE/nodes
  username: system:node:{{EC2PrivateDNSName}}   # leave this
  groups: [system:bootstrappers, system:nodes]
";

/// The digest that follows `lead` in a message.
pub(super) fn digest_after(lead: &str, message: &str) -> Result<String> {
    let (_, rest) = message.split_once(lead).with_context(|| format!("no {lead} in {message}"))?;
    Ok(rest.chars().take_while(char::is_ascii_hexdigit).collect())
}

/// `mapping` with one digit of its account id wrong.
pub(super) fn in_wrong_account(mut mapping: Value) -> Value {
    let arn = mapping["spec"]["rolearn"].as_str().unwrap_or_default().replace(ACCOUNT, "123456789013");
    mapping["spec"]["rolearn"] = arn.into();
    mapping
}

pub(super) struct Prod<'a> {
    pub lab: &'a Lab,
    pub cluster: Arc<Cluster>,
    pub cloud: Cloud,
    pub eks: Arc<Eks>,
    pub entries: Arc<AccessEntries>,
}

impl<'a> Prod<'a> {
    pub(super) fn start(lab: &'a Lab) -> Result<Self> {
        let cluster = Arc::new(Cluster::start(lab)?);
        let cloud = Cloud::start(lab)?;
        let eks = Eks::start(&cloud);
        eks.add_cluster("prod", &cluster);
        let entries = AccessEntries::start(&cloud, &eks, "prod");
        eks.accept_tokens(&cloud, "prod", &cluster, entries.authenticator(&cluster));
        Ok(Self { lab, cluster, cloud, eks, entries })
    }

    pub(super) fn apply(&self, manifest: impl ToString) -> Result<()> {
        self.cluster.kubectl("apply --filename -").input(manifest.to_string()).ok().map(drop)
    }

    pub(super) fn aws_auth(&self) -> Result<Value> {
        let found = self.cluster.kubectl("get configmap aws-auth -n kube-system --ignore-not-found -o json").ok()?;
        Ok(serde_json::from_str(&found).unwrap_or_default())
    }

    /// mapRoles, with `ROLE/` for the start of each ARN.
    pub(super) fn roles(&self) -> Result<String> {
        Ok(self.aws_auth()?["data"]["mapRoles"].as_str().unwrap_or_default().replace(&role_arn(""), "ROLE/"))
    }

    /// Replaces mapRoles, as someone with kubectl would.
    pub(super) fn set_roles(&self, roles: &str) -> Result<()> {
        let metadata = json!({ "name": "aws-auth", "namespace": "kube-system" });
        let data = json!({ "mapRoles": roles.replace("ROLE/", &role_arn("")) });
        let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
        self.cluster.kubectl("apply --server-side --force-conflicts -f -").input(manifest.to_string()).ok().map(drop)
    }

    pub(super) fn wait_for_roles(&self, what: &str, is_reached: impl Fn(&str) -> bool) -> Result<String> {
        wait_for(what, || Ok(Some(self.roles()?).filter(|roles| is_reached(roles))))
    }

    /// Writes aws-auth back without its annotations, as `kubectl replace` with a file from Git does.
    pub(super) fn replace_aws_auth(&self) -> Result<()> {
        let mut config_map = self.aws_auth()?;
        config_map["metadata"] = json!({ "name": "aws-auth", "namespace": "kube-system" });
        self.cluster.kubectl("replace --filename -").input(config_map.to_string()).ok().map(drop)
    }

    pub(super) fn delete_aws_auth(&self) -> Result<()> {
        self.cluster.kubectl("delete configmap aws-auth --namespace kube-system --wait=false").ok().map(drop)
    }

    fn session_of(&self, role: &str) -> Keys {
        self.cloud.account.issue_keys(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/mira"), None)
    }

    /// Runs kubectl as a new session of `role`, of which the API server remembers nothing.
    pub(super) fn kubectl_as(&self, role: &str, arguments: &str) -> Result<Outcome> {
        self.cluster.kubectl(arguments).arg("--token").arg(self.token(&self.session_of(role))?).run()
    }

    fn token(&self, keys: &Keys) -> Result<String> {
        let get_token = self.lab.program(self.lab.kreach())?.args(["token", "--eks", "prod"]);
        let credential: Value =
            serde_json::from_str(&get_token.with(|kreach| kreach.envs(self.cloud.env(keys))).ok()?)?;
        Ok(credential["status"]["token"].as_str().unwrap_or_default().to_owned())
    }
}

/// A laptop, logged in as the creator, with a bastion between it and the cluster. Its kreach.yaml has the cluster
/// twice: as `prod` in EKS, and as `by-kubeconfig`.
pub(super) struct Desk {
    pub laptop: Laptop,
    /// The route, as `--via` takes it.
    pub via: String,
    _bastion: Sshd,
}

impl Desk {
    pub(super) fn new(prod: &Prod) -> Result<Self> {
        let laptop = Laptop::new(prod.lab)?;
        let bastion = Sshd::start(prod.lab, prod.lab.public_address())?;
        prod.cloud.log_in(&laptop, &prod.cloud.admin);
        let clusters = json!({
            "prod": { "eks": { "name": "prod" }, "via": [bastion.hop()] },
            "by-kubeconfig": { "kubeconfig": { "path": "kubeconfig" }, "via": [bastion.hop()] },
        });
        laptop.write("kreach.yaml", json!({ "clusters": clusters }).to_string())?;
        let Sshd { address, port, .. } = bastion;
        laptop.write(laptop.home().join(".ssh/id_ed25519"), bastion.key.private()?)?;
        laptop.write(
            laptop.home().join(".ssh/known_hosts"),
            format!("[{address}]:{port} {}\n", bastion.host_key.public),
        )?;
        Ok(Self { laptop, via: format!("ssh://ops@{address}:{port}"), _bastion: bastion })
    }

    /// `kreach identity LINE`, on `prod`.
    pub(super) fn kreach(&self, line: &str) -> Program {
        let (command, options) = line.split_once(' ').unwrap_or((line, ""));
        self.laptop.program(&format!("kreach identity {command} prod {options}"))
    }

    pub(super) fn who(&self, arn: &str) -> Result<Outcome> {
        self.laptop.program("kreach identity who --json").args([arn, "prod"]).run()
    }

    /// Starts a new session of `role`, of which the API server remembers nothing.
    pub(super) fn log_in_as(&self, prod: &Prod, role: &str) -> Result<()> {
        let keys = prod.session_of(role);
        prod.cloud.log_in(&self.laptop, &keys);
        self.laptop.write("kubeconfig", prod.cluster.kubeconfig(&json!({ "token": prod.token(&keys)? }))).map(drop)
    }
}
