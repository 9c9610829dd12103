//! An entry's `server`. A cloud finds a cluster by its name in whichever account the login is for, so a stale profile
//! or subscription could otherwise lead to a namesake.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::Failure;
use kreach_net::tls::Trust;
use kreach_route::context::Context;
use kreach_values::Value;
use url::Url;

use super::{ApiServer, Credential, LendProxy, Source};

/// Refuses any API server of `source` but the one at `url`.
pub(crate) struct ExpectedServer {
    pub source: Arc<dyn Source>,
    pub url: Value,
    pub context: Arc<Context>,
}

#[async_trait]
impl Source for ExpectedServer {
    async fn server(&self) -> Result<ApiServer, Failure> {
        let (found, url) = tokio::try_join!(self.source.server(), self.context.resolver.text(&self.url))?;
        let expected = ApiServer::new(&url, Trust::System)?;
        // Parsing evens out the host's case and the default port.
        if Url::parse(&found.url) != Url::parse(&expected.url) {
            let name = found.own_context.as_ref().map_or("the cluster", |own| &own.cluster);
            return Err(Failure::invalid(format!("{name} is at {}, but `server` is {}", found.url, expected.url))
                .with_hint(
                    "check your profile, subscription or context; if the cluster was rebuilt, change `server`",
                ));
        }
        Ok(found)
    }

    async fn credential(&self) -> Result<Option<Credential>, Failure> {
        self.source.credential().await
    }

    async fn forget_credential(&self) {
        self.source.forget_credential().await;
    }

    fn offer_proxy(&self, lend: LendProxy) {
        self.source.offer_proxy(lend);
    }
}
