//! Dials through someone else's HTTP or SOCKS5 proxy. kreach's own local proxy lives in the reach crate.

mod connect;
mod environment;
mod no_proxy;
mod socks;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use environment::EnvironmentProxy;
use percent_encoding::percent_decode_str;
use secrecy::SecretString;

use crate::tls::{self, Trust};
use crate::{Dial, Failure, FailureKind, Stream, Target};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http,
    Https,
    Socks5,
}

#[derive(Debug, Clone)]
struct Login {
    user: String,
    password: SecretString,
}

/// A proxy's address and login. Neither it nor its errors print the password.
#[derive(Debug, Clone)]
pub struct ProxyUrl {
    protocol: Protocol,
    server: Target,
    login: Option<Login>,
}

impl ProxyUrl {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let invalid = |cause: &str| {
            Failure::invalid(format!("the proxy URL {cause}"))
                .with_hint("write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT")
        };
        let url = url::Url::parse(text.trim()).map_err(|error| invalid(&format!("is not valid: {error}")))?;
        let (protocol, default_port) = match url.scheme() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            // The proxy always resolves names, so both spellings mean the same.
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return Err(invalid("has an unknown scheme")),
        };
        let host = url.host_str().ok_or_else(|| invalid("has no host"))?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some()).then(|| Login {
            user: decoded(url.username()),
            password: decoded(url.password().unwrap_or_default()).into(),
        });
        Ok(Self { protocol, server: Target::new(host, url.port().unwrap_or(default_port))?, login })
    }

    pub fn server(&self) -> &Target {
        &self.server
    }
}

/// Dials targets through one proxy, itself reached through `before`.
pub struct Proxy {
    url: ProxyUrl,
    before: Arc<dyn Dial>,
    cluster_trust: Option<Trust>,
}

impl Proxy {
    pub fn new(url: ProxyUrl, before: Arc<dyn Dial>) -> Self {
        Self { url, before, cluster_trust: None }
    }

    /// For a proxy that a kubeconfig's user relies on: if it speaks HTTPS, the cluster's CA may vouch for it too.
    #[must_use]
    pub fn for_cluster(self, trust: Trust) -> Self {
        Self { cluster_trust: Some(trust), ..self }
    }
}

#[async_trait]
impl Dial for Proxy {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let ProxyUrl { protocol, server, login } = &self.url;
        let mut stream = self.before.dial(server).await.map_err(Failure::on_the_way)?;
        if *protocol == Protocol::Https {
            let config = match &self.cluster_trust {
                Some(trust) => trust.proxy_config()?,
                None => Trust::System.client_config()?,
            };
            stream = Box::new(tls::connect(Arc::new(config), server.host(), stream).await?);
        }
        let handshake = async {
            match protocol {
                Protocol::Socks5 => socks::request(&mut stream, target, login.as_ref()).await,
                Protocol::Http | Protocol::Https => connect::request(&mut stream, target, login.as_ref()).await,
            }
        };
        let timed_out = |_| Err(Refusal::Io(std::io::ErrorKind::TimedOut.into()));
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(timed_out) {
            Ok(()) => Ok(stream),
            Err(refusal) => Err(refusal.explain(server, target)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("broke off: {0}")]
    Io(#[from] std::io::Error),
    #[error("does not speak this protocol")]
    Protocol,
    #[error("refused the login")]
    Login,
    #[error("answered: {0}")]
    Target(String),
}

impl Refusal {
    fn explain(&self, proxy: &Target, target: &Target) -> Failure {
        let (kind, hint) = match self {
            Self::Io(_) => (FailureKind::Unreachable, "check that it is running, and the scheme of its URL"),
            Self::Protocol => (FailureKind::Invalid, "check the scheme of its URL: http, https or socks5"),
            Self::Login => (FailureKind::Denied, "check the user and password in its URL"),
            Self::Target(_) => {
                (FailureKind::Rejected, "check that it allows this target, and can resolve and reach it")
            }
        };
        Failure::new(kind, format!("asked for {target}, the proxy {proxy} {self}")).with_hint(hint)
    }
}
