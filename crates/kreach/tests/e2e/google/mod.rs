//! Google Cloud: logins, the `gke` source, the `iap` hop, and the real gcloud against their stand-ins.

mod gcloud;
mod gke;
mod iap;
mod logins;

use std::sync::Arc;

use anyhow::Result;
use kreach_lab::harness::Test;
use kreach_lab::routes::{IapRoute, Route};
use kreach_lab::{Cluster, Lab, Laptop, Program, configure};
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    [gcloud::tests, gke::tests, iap::tests, logins::tests].into_iter().flat_map(|suite| suite()).collect()
}

/// A laptop that is logged in, and whose cluster `prod` is behind IAP.
struct Desk {
    laptop: Laptop,
    cluster: Arc<Cluster>,
    route: IapRoute,
}

impl Desk {
    fn new(lab: &Lab) -> Result<Self> {
        let laptop = Laptop::new(lab)?;
        let cluster = lab.cluster()?;
        let desk = Self { route: IapRoute::start(lab, &laptop, &cluster)?, laptop, cluster };
        desk.configure(&json!({}))?;
        Ok(desk)
    }

    fn configure(&self, keys: &Value) -> Result<()> {
        configure(&self.laptop, self.route.entry(), keys)
    }

    fn check(&self) -> Program {
        self.laptop.program("kreach check")
    }
}
