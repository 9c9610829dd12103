//! A private EKS cluster with a relay function beside it.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Kind, Route};
use crate::aws::Cloud;
use crate::aws::eks::{Eks, everyone_is_admin};
use crate::aws::lambda::{Function, Lambda};
use crate::{Cluster, Lab, Laptop};

pub const LAMBDA: Kind = Kind {
    name: "lambda",
    start: |lab, laptop, cluster| Ok(Box::new(LambdaRoute::start(lab, laptop, cluster, true)?)),
    carries_streams: false,
    local_tls: false,
    connections: 1000,
    bulk_bytes: 80_000_000,
};

/// The same, in a region without InvokeWithResponseStream.
pub const LAMBDA_UNSTREAMED: Kind = Kind {
    name: "lambda-unstreamed",
    start: |lab, laptop, cluster| Ok(Box::new(LambdaRoute::start(lab, laptop, cluster, false)?)),
    bulk_bytes: 5_000_000,
    ..LAMBDA
};

/// The cluster is `prod`, and the function `relay`.
#[derive(Clone)]
pub struct LambdaRoute {
    pub cloud: Arc<Cloud>,
    pub eks: Arc<Eks>,
    pub lambda: Arc<Lambda>,
    pub function: Arc<Function>,
}

impl LambdaRoute {
    fn start(lab: &Lab, laptop: &Laptop, cluster: &Cluster, streaming: bool) -> Result<Self> {
        let cloud = Arc::new(Cloud::start(lab)?);
        let eks = Eks::start(&cloud);
        let lambda = Lambda::start(lab, &cloud, streaming)?;
        eks.add_cluster("prod", cluster);
        eks.accept_tokens(&cloud, "prod", cluster, everyone_is_admin);
        cloud.log_in(laptop, &cloud.admin);
        Ok(Self { function: lambda.deploy_relay(lab, "relay", cluster)?, cloud, eks, lambda })
    }
}

impl Route for LambdaRoute {
    fn entry(&self) -> Value {
        json!({ "eks": { "name": "prod" }, "via": [{ "lambda": { "function": "relay" } }] })
    }

    fn take_down(&self) -> Result<()> {
        self.function.configure(|settings| settings.outage = Some((502, "EC2UnexpectedException")));
        self.function.kill_running();
        Ok(())
    }

    fn bring_back(&self, _: &Lab) -> Result<()> {
        self.function.configure(|settings| settings.outage = None);
        Ok(())
    }

    /// There is no session: each invocation is signed by itself.
    fn logins(&self) -> usize {
        0
    }
}
