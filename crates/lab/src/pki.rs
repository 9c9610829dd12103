//! Certificates for the lab's servers and users.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// Both parts are PEM.
#[derive(Clone)]
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for these host names and addresses.
    pub fn server(&self, names: &[&str]) -> Result<Certificate> {
        self.issue(CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())?)
    }

    pub fn client(&self, user: &str, group: &str) -> Result<Certificate> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params)
    }

    fn issue(&self, mut params: CertificateParams) -> Result<Certificate> {
        // Python's default TLS settings insist on this extension.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Certificate { chain: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

impl Certificate {
    /// Serves this certificate; with `clients`, only to holders of a certificate from that authority.
    pub fn server_config(&self, clients: Option<&Authority>) -> Result<Arc<ServerConfig>> {
        self.serve(clients, rustls::DEFAULT_VERSIONS)
    }

    /// Serves it over TLS 1.2 only.
    pub fn tls12_server_config(&self) -> Result<Arc<ServerConfig>> {
        self.serve(None, &[&rustls::version::TLS12])
    }

    /// Checks nothing about the chain or the key, so that a test can serve faulty ones.
    fn serve(
        &self,
        clients: Option<&Authority>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<Arc<ServerConfig>> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?;
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions)?;
        let builder = match clients {
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add(authority.0.der().clone())?;
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
            None => builder.with_no_client_auth(),
        };
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>()?;
        Ok(Arc::new(builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))))))
    }
}
