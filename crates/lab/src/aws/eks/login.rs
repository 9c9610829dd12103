//! Decides who a signer is as EKS does: by access entry, then by the cluster's real aws-auth, then as its creator.
//!
//! The YAML is read by kubectl, which converts it with the same Go libraries as aws-iam-authenticator.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::access::{ADMIN_POLICY, AccessEntries};
use crate::aws::Keys;
use crate::{Cluster, User};

impl AccessEntries {
    /// For [`Eks::accept_tokens`](super::Eks::accept_tokens). Of the policies, only the cluster admin's gives rights.
    pub fn authenticator(self: &Arc<Self>, cluster: &Arc<Cluster>) -> impl Fn(&Keys) -> Option<User> + use<> {
        let (entries, cluster) = (Arc::downgrade(self), Arc::downgrade(cluster));
        move |keys| entries.upgrade()?.user(&*cluster.upgrade()?, &keys.arn)
    }

    fn user(&self, cluster: &Cluster, signer: &str) -> Option<User> {
        let (caller, session) = match signer.replace(":sts:", ":iam:").split_once(":assumed-role/") {
            Some((account, rest)) => {
                rest.split_once('/').map(|(role, session)| (format!("{account}:role/{role}"), session.to_owned()))?
            }
            None => (signer.to_owned(), String::new()),
        };
        let user = |name: &Value, groups: &Value| User {
            name: name.as_str().unwrap_or_default().replace("{{SessionName}}", &session.replace('@', "-")),
            groups: groups.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect(),
            arn: Some(signer.to_owned()),
        };
        for entry in self.entries() {
            let arn = entry.description["principalArn"].as_str()?;
            let without_path = arn.split_once(":role/").zip(arn.rsplit('/').next());
            if without_path.map_or(arn.to_owned(), |((account, _), name)| format!("{account}:role/{name}")) == caller {
                let mut user = user(&entry.description["username"], &entry.description["kubernetesGroups"]);
                let is_admin = entry.policies.get(ADMIN_POLICY).is_some_and(|scope| scope["type"] == "cluster");
                user.groups.extend(is_admin.then(|| "system:masters".to_owned()));
                return Some(user);
            }
        }
        if self.mode() == "API" {
            return None;
        }
        let config_map = cluster.kubectl("get configmap aws-auth --namespace kube-system --output json").ok();
        let config_map: Value = config_map.ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let mapped = [("mapRoles", "rolearn"), ("mapUsers", "userarn")].into_iter().find_map(|(key, field)| {
            let list = yaml_as_go_reads_it(cluster, config_map["data"][key].as_str()?).ok()?;
            let is_caller = |item: &&Value| item[field].as_str().is_some_and(|arn| arn.eq_ignore_ascii_case(&caller));
            list.as_array()?.iter().rfind(is_caller).map(|item| user(&item["username"], &item["groups"]))
        });
        let is_creator = self.mode() == "CONFIG_MAP" && signer == self.creator;
        mapped.or_else(|| is_creator.then(|| user(&json!("kubernetes-admin"), &json!(["system:masters"]))))
    }
}

/// Converts one YAML document to JSON with kubectl.
pub fn yaml_as_go_reads_it(cluster: &Cluster, text: &str) -> Result<Value> {
    // A list may stand under a key as it is, which keeps its own indentation what the parser sees.
    let indent = if text.starts_with('-') { "" } else { "  " };
    let indented: String = text.lines().map(|line| format!("{indent}{line}\n")).collect();
    let object = format!("apiVersion: lab/v1\nkind: Text\nmetadata: {{name: text}}\nvalue:\n{indented}");
    let converted = cluster.kubectl("label --local --filename - --output json read=yes").input(object).ok()?;
    Ok(serde_json::from_str::<Value>(&converted)?["value"].take())
}
