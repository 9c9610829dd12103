//! Decides who a signer is as EKS does: by access entry, then by the cluster's real aws-auth, then as its creator.

use std::sync::Arc;

use serde_json::json;

use super::access::{ADMIN_POLICY, AccessEntries};
use super::aws_auth::{AwsAuthLogins, Signer};
use crate::aws::Keys;
use crate::{Cluster, User};

impl AccessEntries {
    /// For [`Eks::accept_tokens`](super::Eks::accept_tokens). Of the policies, only the cluster admin's gives rights.
    pub fn authenticator(self: &Arc<Self>, cluster: &Arc<Cluster>) -> impl Fn(&Keys) -> Option<User> + use<> {
        let entries = Arc::downgrade(self);
        let cluster = Arc::downgrade(cluster);
        move |keys| entries.upgrade()?.user(&*cluster.upgrade()?, &keys.arn)
    }

    fn user(&self, cluster: &Cluster, arn: &str) -> Option<User> {
        let signer = Signer::new(arn)?;
        for entry in self.live_entries() {
            let principal = entry.description["principalArn"].as_str()?;
            let without_path = match principal.split_once(":role/") {
                Some((account, _)) => format!("{account}:role/{}", principal.rsplit('/').next()?),
                None => principal.to_owned(),
            };
            if without_path == signer.canonical {
                let mut user = signer.user(&entry.description["username"], &entry.description["kubernetesGroups"])?;
                let is_admin = entry.policies.get(ADMIN_POLICY).is_some_and(|scope| scope["type"] == "cluster");
                user.groups.extend(is_admin.then(|| "system:masters".to_owned()));
                return Some(user);
            }
        }
        if self.mode() == "API" {
            return None;
        }
        let aws_auth = AwsAuthLogins::read(cluster).ok()?;
        if self.mode() == "CONFIG_MAP" && arn == self.creator && aws_auth.entry(&signer).is_none() {
            return signer.user(&json!("kubernetes-admin"), &json!(["system:masters"]));
        }
        aws_auth.user(arn)
    }
}
