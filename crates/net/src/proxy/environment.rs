//! `HTTPS_PROXY` and `NO_PROXY`, as kubectl and Terraform read them.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Proxy, ProxyUrl, no_proxy};
use crate::tls::Trust;
use crate::{Dial, Direct, Failure, Stream, Target};

/// Dials from this machine, through the proxy that the environment names for the target, if any.
pub struct EnvironmentProxy {
    proxy: Option<Result<Proxy, Failure>>,
    no_proxy: String,
}

impl EnvironmentProxy {
    pub fn from_env() -> Self {
        let variable = |name: &str| {
            let set = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            set(name).or_else(|| set(&name.to_lowercase()))
        };
        Self::new(variable("HTTPS_PROXY").as_deref(), &variable("NO_PROXY").unwrap_or_default())
    }

    fn new(url: Option<&str>, no_proxy: &str) -> Self {
        let proxy = url.map(|url| {
            let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
            Ok(Proxy::new(ProxyUrl::parse(&url).map_err(|failure| failure.in_step("HTTPS_PROXY"))?, Arc::new(Direct)))
        });
        Self { proxy, no_proxy: no_proxy.to_owned() }
    }

    /// See [`Proxy::for_cluster`].
    #[must_use]
    pub fn for_cluster(self, trust: Trust) -> Self {
        Self { proxy: self.proxy.map(|parsed| parsed.map(|proxy| proxy.for_cluster(trust))), ..self }
    }

    fn applies_to(&self, target: &Target) -> bool {
        !target.is_loopback() && !no_proxy::exempts(&self.no_proxy, target)
    }
}

#[async_trait]
impl Dial for EnvironmentProxy {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        match &self.proxy {
            Some(proxy) if self.applies_to(target) => proxy.as_ref().map_err(Clone::clone)?.dial(target).await,
            _ => Direct.dial(target).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_domains_ranges_and_loopback() {
        let dial = EnvironmentProxy::new(Some("proxy.example:3128"), ".internal, 10.0.0.0/8");
        let proxied = |target: &str| dial.applies_to(&target.parse().unwrap());
        assert!(proxied("eks.eu-west-1.amazonaws.com:443"));
        assert!(!proxied("api.internal:443") && !proxied("10.1.2.3:443") && !proxied("localhost:443"));
    }

    #[tokio::test]
    async fn a_broken_proxy_url_is_an_error_and_never_a_direct_connection() {
        let dial = EnvironmentProxy::new(Some("ftp://user:hunter2@proxy.example"), "");
        let failure = dial.dial(&"api.invalid:443".parse().unwrap()).await.err().unwrap();
        assert_eq!(failure.to_string(), "HTTPS_PROXY: the proxy URL has an unknown scheme");
    }
}
