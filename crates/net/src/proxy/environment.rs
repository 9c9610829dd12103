//! `HTTPS_PROXY` and `NO_PROXY`, as the cloud vendors' own tools read them.

use std::sync::Arc;

use async_trait::async_trait;
use hyper_util::client::proxy::matcher::Matcher;

use super::{Proxy, ProxyUrl};
use crate::{Dial, Direct, Failure, Stream, Target};

/// Dials from this machine, through the proxy that the environment names for the target, if any.
pub struct EnvironmentProxy {
    proxy: Option<Result<Proxy, Failure>>,
    exceptions: Matcher,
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
        // The matcher ignores a URL that it cannot parse, so it is used only for its reading of NO_PROXY.
        Self { proxy, exceptions: Matcher::builder().https("http://proxy.invalid").no(no_proxy).build() }
    }

    fn applies_to(&self, target: &Target) -> bool {
        let uri = format!("https://{target}").parse();
        !target.is_loopback() && uri.is_ok_and(|uri| self.exceptions.intercept(&uri).is_some())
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
