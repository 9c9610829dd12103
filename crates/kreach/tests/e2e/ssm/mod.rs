//! `eks` clusters and the `ssm` hop, against the lab's stand-ins. The shared suites run over this route as well.

mod agent;
mod channel;
mod credentials;
mod starting;
mod terraform;

use std::sync::Arc;

use anyhow::Result;
use kreach_lab::harness::Test;
use kreach_lab::routes::{Route, SsmRoute};
use kreach_lab::through::RunningProxy;
use kreach_lab::{Cluster, Lab, Laptop, Outcome};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    [agent::tests(), channel::tests(), credentials::tests(), starting::tests(), terraform::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// A laptop that is logged in to an account with a cluster and a bastion.
struct Account {
    laptop: Laptop,
    cluster: Arc<Cluster>,
    route: SsmRoute,
}

impl Account {
    fn new(lab: &Lab) -> Result<Self> {
        Self::with_cluster(lab, lab.cluster()?)
    }

    fn with_cluster(lab: &Lab, cluster: Arc<Cluster>) -> Result<Self> {
        let laptop = Laptop::new(lab)?;
        let account = Self { route: SsmRoute::start(lab, &laptop, &cluster)?, laptop, cluster };
        account.configure(&json!({}))?;
        Ok(account)
    }

    fn configure(&self, keys: &Value) -> Result<()> {
        kreach_lab::configure(&self.laptop, self.route.entry(), keys)
    }

    fn check(&self) -> Result<Outcome> {
        self.laptop.program("kreach check").run()
    }

    fn proxy(&self) -> Result<RunningProxy<'_>> {
        RunningProxy::start(&self.laptop, self.laptop.program("kreach proxy --route-timeout 45s"))
    }
}
