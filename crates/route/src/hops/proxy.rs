//! The `proxy` hop: an HTTP or SOCKS5 proxy.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::proxy::{Proxy, ProxyUrl};
use kreach_net::{Failure, Target};
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Hop, HopContext, Place};
use crate::{Connect, Link, Stateless};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ProxySpec(pub Value);

impl Hop for ProxySpec {
    fn label(&self) -> String {
        match self.0.literal().map(ProxyUrl::parse) {
            Some(Ok(url)) => format!("proxy {}", url.server()),
            _ => "proxy".to_owned(),
        }
    }

    fn check(&self, _: &Place<'_>) -> Result<(), Problem> {
        self.0.check(ProxyUrl::parse)
    }

    fn values(&self) -> Vec<&Value> {
        vec![&self.0]
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(ProxyHop { url: self.0.clone(), hop })
    }
}

struct ProxyHop {
    url: Value,
    hop: HopContext,
}

#[async_trait]
impl Connect for ProxyHop {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let url = ProxyUrl::parse(&self.hop.context.resolver.text(&self.url).await?)?;
        Ok(Arc::new(Stateless(Proxy::new(url, self.hop.dial()))))
    }
}
