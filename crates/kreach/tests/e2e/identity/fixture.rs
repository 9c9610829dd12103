//! An EKS cluster named `prod`, created by the cloud's admin.

use std::sync::Arc;

use anyhow::Result;
use kreach_lab::aws::eks::{AccessEntries, Eks};
use kreach_lab::aws::{ACCOUNT, Cloud, Keys};
use kreach_lab::operator::role_arn;
use kreach_lab::{Cluster, Lab, Outcome, wait_for};
use serde_json::{Value, json};

pub(super) const NODE_USER: &str = "system:node:{{EC2PrivateDNSName}}";
pub(super) const NODE_GROUPS: [&str; 2] = ["system:bootstrappers", "system:nodes"];
pub(super) const NODES: &str = "# added by the node group
- rolearn: ROLE/nodes
  username: system:node:{{EC2PrivateDNSName}}   # leave this
  groups: [system:bootstrappers, system:nodes]
";

pub(super) struct Prod<'a> {
    pub lab: &'a Lab,
    pub cluster: Arc<Cluster>,
    pub cloud: Cloud,
}

impl<'a> Prod<'a> {
    pub(super) fn start(lab: &'a Lab) -> Result<Self> {
        let (cluster, cloud) = (Arc::new(Cluster::start(lab)?), Cloud::start(lab)?);
        let eks = Eks::start(&cloud);
        eks.add_cluster("prod", &cluster);
        let entries = AccessEntries::start(&cloud, &eks, "prod");
        eks.accept_tokens(&cloud, "prod", &cluster, entries.authenticator(&cluster));
        Ok(Self { lab, cluster, cloud })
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

    pub(super) fn session_of(&self, role: &str) -> Keys {
        self.cloud.account.issue_keys(&format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/mira"), None)
    }

    /// Runs kubectl as a new session of `role`, with a token from the AWS CLI. The API server cannot have cached it.
    pub(super) fn kubectl_as(&self, role: &str, arguments: &str) -> Result<Outcome> {
        let env = self.cloud.env(&self.session_of(role)).into_iter().filter(|(name, _)| *name != "AWS_ENDPOINT_URL");
        let get_token = self.lab.program("aws")?.args(["eks", "get-token", "--cluster-name", "prod"]);
        let credential: Value = serde_json::from_str(&get_token.with(|aws| aws.envs(env)).ok()?)?;
        self.cluster
            .kubectl(arguments)
            .arg("--token")
            .arg(credential["status"]["token"].as_str().unwrap_or_default())
            .run()
    }
}
