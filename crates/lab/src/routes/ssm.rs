//! An EKS cluster behind an SSM bastion, reached directly or by way of the bastion's sshd.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Kind, Route};
use crate::aws::Cloud;
use crate::aws::eks::{Eks, everyone_is_admin};
use crate::aws::ssm::{Instance, Ssm};
use crate::{Cluster, Lab, Laptop, Sshd, lock};

pub const SSM: Kind = Kind {
    name: "ssm",
    start: |lab, laptop, cluster| Ok(Box::new(SsmRoute::start(lab, laptop, cluster)?)),
    carries_streams: true,
    local_tls: false,
    connections: 1000,
    bulk_bytes: 6_000_000,
};

pub const SSM_THEN_SSH: Kind = Kind {
    name: "ssm-ssh",
    start: |lab, laptop, cluster| {
        Ok(Box::new(SsmRoute {
            sshd: Some(Sshd::start(lab, Ipv4Addr::LOCALHOST)?),
            ..SsmRoute::start(lab, laptop, cluster)?
        }))
    },
    ..SSM
};

pub struct SsmRoute {
    pub cloud: Cloud,
    pub eks: Arc<Eks>,
    pub ssm: Arc<Ssm>,
    pub sshd: Option<Sshd>,
}

impl SsmRoute {
    pub const BASTION: &str = "i-0123456789abcdef0";

    pub fn start(lab: &Lab, laptop: &Laptop, cluster: &Cluster) -> Result<Self> {
        let cloud = Cloud::start(lab)?;
        let eks = Eks::start(&cloud);
        let ssm = Ssm::start(&cloud);
        eks.add_cluster("prod", cluster);
        eks.accept_tokens(&cloud, "prod", cluster, everyone_is_admin);
        lock(&ssm.instances)
            .extend([Instance::new("i-0aaaaaaaaaaaaaaaa", "web"), Instance::new(Self::BASTION, "bastion")]);
        cloud.log_in(laptop, &cloud.admin);
        Ok(Self { cloud, eks, ssm, sshd: None })
    }

    pub fn change_bastion(&self, change: impl FnMut(&mut Instance)) {
        lock(&self.ssm.instances).iter_mut().filter(|instance| instance.id == Self::BASTION).for_each(change);
    }
}

impl Route for SsmRoute {
    fn entry(&self) -> Value {
        let mut via = vec![json!({ "ssm": { "tags": { "Name": "bastion" } } })];
        via.extend(
            self.sshd
                .iter()
                .map(|sshd| json!({ "ssh": { "port": sshd.port, "user": "ops", "key": { "file": sshd.key.path } } })),
        );
        json!({ "eks": { "name": "prod" }, "via": via })
    }

    fn take_down(&self) -> Result<()> {
        self.change_bastion(|bastion| bastion.connected = false);
        self.ssm.close_sessions("");
        Ok(())
    }

    fn bring_back(&self, _: &Lab) -> Result<()> {
        self.change_bastion(|bastion| bastion.connected = true);
        Ok(())
    }

    fn logins(&self) -> usize {
        self.ssm.sessions_started()
    }

    fn left_open(&self) -> usize {
        self.ssm.sessions_open()
    }
}
