//! An entry's `server` and `ca`. A cloud finds a cluster by its name in whichever account the login is for, and a
//! kubeconfig by whatever name its owner chose, so either could otherwise lead to a namesake.

use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::Failure;
use kreach_net::tls::Trust;
use kreach_route::context::Context;
use kreach_values::Value;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::{ApiServer, Credential, LendProxy, Source, decode_pem};

const HINT: &str =
    "check your profile, subscription or context, which kreach.local.yaml can set; if the cluster was rebuilt, change";

/// Refuses any API server of `source` but the one at `url`, under `ca`.
pub(crate) struct ExpectedServer {
    pub source: Arc<dyn Source>,
    pub url: Option<Value>,
    pub ca: Option<Value>,
    pub context: Arc<Context>,
}

/// PEM, or the same in base64, as kubeconfigs and clouds give it.
pub(crate) fn read_authority(text: &str) -> Result<Vec<u8>, Failure> {
    let pem = if text.contains("-----BEGIN") { text.into() } else { decode_pem("`ca`", text).unwrap_or_default() };
    if certificates(&pem).next().is_none() {
        return Err(Failure::invalid("`ca` holds no certificate").with_hint("for a file, write `ca: {file: PATH}`"));
    }
    Ok(pem)
}

fn certificates(pem: &[u8]) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).map_while(Result::ok)
}

/// One is enough, since a bundle has two while its CA is being replaced.
fn shares_an_authority(trust: &Trust, expected: &[u8]) -> bool {
    matches!(trust, Trust::Bundle(pem) if certificates(pem).any(|one| certificates(expected).any(|other| one == other)))
}

#[async_trait]
impl Source for ExpectedServer {
    async fn server(&self) -> Result<ApiServer, Failure> {
        let resolver = &self.context.resolver;
        let (found, url, ca) = tokio::try_join!(
            self.source.server(),
            resolver.optional(self.url.as_ref()),
            resolver.optional(self.ca.as_ref())
        )?;
        let name = found.own_context.as_ref().map_or("the cluster", |own| &own.cluster);
        // Parsing evens out the host's case and the default port.
        if let Some(expected) = url.map(|url| ApiServer::new(&url, Trust::System)).transpose()?
            && Url::parse(&found.url) != Url::parse(&expected.url)
        {
            return Err(Failure::invalid(format!("{name} is at {}, but `server` is {}", found.url, expected.url))
                .with_hint(format!("{HINT} `server`")));
        }
        if let Some(ca) = ca
            && !shares_an_authority(&found.trust, &read_authority(&ca)?)
        {
            return Err(Failure::invalid(format!("the CA of {name} is not `ca`")).with_hint(format!("{HINT} `ca`")));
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
