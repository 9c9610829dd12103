//! A kubeconfig cluster behind an SSH bastion.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Kind, Route};
use crate::{Cluster, Lab, Laptop, Sshd};

pub const SSH: Kind = Kind {
    name: "ssh",
    start: |lab, laptop, cluster| {
        token_source(laptop, cluster)?;
        Ok(Box::new(Sshd::start(lab, lab.public_address())?))
    },
    carries_streams: true,
    local_tls: false,
    connections: 1000,
    bulk_bytes: 150_000_000,
};

/// Gives the laptop's user a ~/.kube/config with the admin's token, which is what an entry with no source uses.
pub fn token_source(laptop: &Laptop, cluster: &Cluster) -> Result<()> {
    laptop
        .write(laptop.home().join(".kube/config"), cluster.kubeconfig(&json!({ "token": cluster.admin_token })))
        .map(drop)
}

impl Route for Sshd {
    fn entry(&self) -> Value {
        json!({ "kubeconfig": {}, "via": [self.hop()] })
    }

    fn take_down(&self) -> Result<()> {
        self.kill();
        Ok(())
    }

    fn bring_back(&self, lab: &Lab) -> Result<()> {
        self.restart(lab)
    }

    fn logins(&self) -> usize {
        self.logins()
    }
}
