//! The `proxy` hop: an HTTP or SOCKS5 proxy.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::proxy::{Proxy, ProxyUrl};
use kreach_net::{Failure, Target};
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hop, HopContext, Place, ViaForm};
use crate::{Connect, Link, Stateless};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ProxySpec(Value);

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

    fn via_form() -> Option<ViaForm<Self>> {
        Some(ViaForm {
            schemes: &["http", "https", "socks5", "socks5h"],
            usage: &["http://HOST:PORT", "socks5://HOST:PORT"],
            parse: |url| Ok(Self(url.whole.into())),
        })
    }

    fn check_shareable(&self) -> Result<(), Problem> {
        if self.0.literal().is_some_and(|url| url.contains('@')) {
            let hint = "give the proxy without it, then change the hop to `proxy: {env: NAME}`";
            return Err(Problem::new("a proxy's password does not belong in kreach.yaml", hint));
        }
        Ok(())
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
