//! The hop in a build without the `lease` feature. Such a build reads every kreach.yaml, and refuses only this route.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::{Failure, Target};
use kreach_route::hops::HopContext;
use kreach_route::{Connect, Link};

use super::LeaseSpec;

pub(super) fn build(_: &LeaseSpec, _: HopContext) -> Box<dyn Connect> {
    Box::new(LeftOut)
}

struct LeftOut;

#[async_trait]
impl Connect for LeftOut {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        Err(Failure::invalid("this kreach was built without leases")
            .with_hint("run `cargo build` in the checkout, which builds it with its default features"))
    }
}
