//! An AKS cluster behind Azure Bastion: reached directly, or by way of a jumpbox whose key is in a Pulumi stack.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{Kind, Route, SSH};
use crate::azure::{Accounts, Azure, Bastion, SUBSCRIPTION, resource_id};
use crate::pulumi::{PROJECT_LAYOUT, Stack};
use crate::{Cluster, Lab, Laptop, Sshd};

pub const AZURE_BASTION: Kind = Kind {
    name: "azure-bastion",
    start: |lab, laptop, cluster| Ok(Box::new(AzureRoute::start(lab, cluster)?.logged_in(laptop))),
    carries_streams: true,
    local_tls: false,
    // Two instances take 80 sessions, and some may still be ending.
    connections: 60,
    bulk_bytes: 30_000_000,
};

pub const AZURE_BASTION_SSH: Kind = Kind {
    name: "azure-bastion-ssh",
    start: |lab, laptop, cluster| Ok(Box::new(AzureRoute::start(lab, cluster)?.with_jumpbox(lab)?.logged_in(laptop))),
    connections: SSH.connections,
    ..AZURE_BASTION
};

pub struct AzureRoute {
    pub azure: Azure,
    pub bastion: Bastion,
    jumpbox: Option<Sshd>,
}

impl AzureRoute {
    /// The cluster is `analytics`, and its users log in with Entra.
    pub fn start(lab: &Lab, cluster: &Cluster) -> Result<Self> {
        let azure = Azure::start(lab)?;
        let bastion = Bastion::start(lab, &azure)?;
        bastion.connect(&azure.arm.add_cluster("analytics", cluster, Accounts::Entra)?, cluster.port, cluster.port);
        Ok(Self { azure, bastion, jumpbox: None })
    }

    /// The stack is kept in Blob Storage, and its secrets under a key in Key Vault.
    pub fn with_jumpbox(self, lab: &Lab) -> Result<Self> {
        let sshd = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
        let Azure { vault, storage, .. } = &self.azure;
        self.bastion.connect(&Self::jumpbox_id(), 22, sshd.port);
        let wrap = |key: &[u8]| Ok(BASE64_URL_SAFE_NO_PAD.encode(vault.encrypt(key)?).into());
        let stack = Stack::with_cloud_key(&format!("azurekeyvault://{}/keys/stack", vault.host()), wrap)?
            .output("bastion_name", "hub")
            .output("bastion_jumpbox_id", Self::jumpbox_id())
            .secret("bastion_ssh_private_key", sshd.key.private()?)?;
        storage.put(".pulumi/meta.yaml", PROJECT_LAYOUT);
        storage.put(".pulumi/stacks/infra/prod.json", stack.checkpoint());
        Ok(Self { jumpbox: Some(sshd), ..self })
    }

    /// Makes the laptop's user a service principal.
    #[must_use]
    pub fn logged_in(self, laptop: &Laptop) -> Self {
        self.azure.log_in(laptop);
        self
    }

    pub fn jumpbox(&self) -> Result<&Sshd> {
        self.jumpbox.as_ref().context("this route has no jumpbox")
    }

    pub fn jumpbox_id() -> String {
        resource_id("network", "Microsoft.Compute/virtualMachines", "jumpbox")
    }
}

impl Route for AzureRoute {
    fn entry(&self) -> Value {
        let backend = self.azure.storage.pulumi_backend();
        let output = |name| json!({ "pulumi": "organization/infra/prod", "backend": backend, "output": name });
        let via = match self.jumpbox {
            Some(_) => json!([
                { "azure-bastion": {
                    "resource-group": "network", "name": output("bastion_name"), "target": output("bastion_jumpbox_id"),
                } },
                { "ssh": { "user": "ops", "key": output("bastion_ssh_private_key") } },
            ]),
            None => json!([{ "azure-bastion": { "resource-group": "network", "name": "hub" } }]),
        };
        json!({ "aks": { "subscription": SUBSCRIPTION, "resource-group": "data", "name": "analytics" }, "via": via })
    }

    fn take_down(&self) -> Result<()> {
        self.bastion.set_down(true);
        Ok(())
    }

    fn bring_back(&self, _: &Lab) -> Result<()> {
        self.bastion.set_down(false);
        Ok(())
    }

    /// Without a jumpbox each connection is a session, so the logins are those at Entra.
    fn logins(&self) -> usize {
        self.jumpbox.as_ref().map_or_else(|| self.azure.entra.tokens().len(), Sshd::logins)
    }

    fn slows_one_stream(&self) -> bool {
        self.jumpbox.is_none()
    }

    fn left_open(&self) -> usize {
        self.bastion.live_sessions()
    }
}
