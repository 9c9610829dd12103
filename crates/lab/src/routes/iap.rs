//! A private GKE cluster behind IAP and a jump host that takes keys from OS Login.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Kind, Route, SSH};
use crate::google::{Google, INSTANCE, PROJECT, REGION, ZONE};
use crate::{Cluster, Lab, Laptop, Sshd};

pub const IAP_SSH: Kind = Kind {
    name: "iap-ssh",
    start: |lab, laptop, cluster| Ok(Box::new(IapRoute::start(lab, laptop, cluster)?)),
    bulk_bytes: 30_000_000,
    ..SSH
};

pub struct IapRoute {
    pub google: Google,
    pub sshd: Arc<Sshd>,
}

impl IapRoute {
    /// The cluster is `ml`.
    pub fn start(lab: &Lab, laptop: &Laptop, cluster: &Cluster) -> Result<Self> {
        let google = Google::start(lab)?;
        let sshd = Arc::new(Sshd::start(lab, Ipv4Addr::LOCALHOST)?);
        google.compute.boot(sshd.clone());
        google.add_cluster("ml", cluster);
        google.log_in(laptop)?;
        Ok(Self { google, sshd })
    }
}

impl Route for IapRoute {
    fn entry(&self) -> Value {
        json!({
            "gke": { "project": PROJECT, "location": REGION, "name": "ml" },
            "via": [{ "iap": { "instance": INSTANCE, "zone": ZONE } }, { "ssh": {} }],
        })
    }

    fn take_down(&self) -> Result<()> {
        self.google.iap.refuse_with(Some(4003));
        Ok(())
    }

    fn bring_back(&self, _: &Lab) -> Result<()> {
        self.google.iap.refuse_with(None);
        Ok(())
    }

    fn logins(&self) -> usize {
        self.sshd.logins()
    }

    fn left_open(&self) -> usize {
        self.google.compute.short_lived_keys()
    }
}
