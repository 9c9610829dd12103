//! TLS over any stream, on one crypto provider.

mod certificate;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod verifier;
pub mod warm_up;

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustls::client::WantsClientCert;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, WantsVerifier};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use verifier::Verifier;

use crate::{Failure, Stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

type Builder<Stage> = rustls::ConfigBuilder<ClientConfig, Stage>;

/// The certificate authorities that a client trusts.
#[derive(Debug, Clone)]
pub enum Trust {
    /// The system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    System,
    /// Only the certificates in this PEM bundle.
    Bundle(Vec<u8>),
    /// Anyone: a kubeconfig's `insecure-skip-tls-verify`.
    Anyone,
}

impl Trust {
    pub fn from_file(path: &Path) -> Result<Self, Failure> {
        read_pem(path).map(Self::Bundle)
    }

    pub fn client_config(&self) -> Result<ClientConfig, Failure> {
        Ok(self.builder()?.with_no_client_auth())
    }

    /// A client that presents a certificate. Both arguments are PEM.
    pub fn client_config_as(&self, chain: &[u8], key: &[u8]) -> Result<ClientConfig, Failure> {
        present(self.builder()?, chain, key)
    }

    /// For a Kubernetes API server, whose certificate is judged as kubectl judges it.
    pub fn api_server_config(&self) -> Result<ClientConfig, Failure> {
        Ok(self.api_server_builder()?.with_no_client_auth())
    }

    /// The same, for a client that presents a certificate. Both arguments are PEM.
    pub fn api_server_config_as(&self, chain: &[u8], key: &[u8]) -> Result<ClientConfig, Failure> {
        present(self.api_server_builder()?, chain, key)
    }

    /// For an HTTPS proxy in front of an API server. kubectl checks it against the cluster's own bundle.
    pub(crate) fn proxy_config(&self) -> Result<ClientConfig, Failure> {
        let mut trusted = self.certificates()?;
        if let (Self::Bundle(_), Some(trusted)) = (self, &mut trusted) {
            trusted.extend_from_slice(system_certificates());
        }
        Ok(with_go_rules(trusted)?.with_no_client_auth())
    }

    fn builder(&self) -> Result<Builder<WantsClientCert>, Failure> {
        match self {
            Self::System => {
                with_system_verifier().unwrap_or_else(|| Ok(base()?.with_root_certificates(system_roots())))
            }
            Self::Bundle(pem) => Ok(base()?.with_root_certificates(roots(certificates(pem)?))),
            Self::Anyone => with_go_rules(None),
        }
    }

    /// Where the system has a verifier of its own, Go leaves the system's roots to that.
    fn api_server_builder(&self) -> Result<Builder<WantsClientCert>, Failure> {
        let by_the_system = matches!(self, Self::System).then(with_system_verifier).flatten();
        by_the_system.unwrap_or_else(|| with_go_rules(self.certificates()?))
    }

    /// `None` if every certificate is accepted.
    fn certificates(&self) -> Result<Option<Vec<CertificateDer<'static>>>, Failure> {
        match self {
            Self::System => Ok(Some(system_certificates().to_vec())),
            Self::Bundle(pem) => certificates(pem).map(Some).map_err(|failure| failure.in_step("the CA to trust")),
            Self::Anyone => Ok(None),
        }
    }
}

fn base() -> Result<Builder<WantsVerifier>, Failure> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Failure::invalid(error.to_string()))
}

fn with_system_verifier() -> Option<Result<Builder<WantsClientCert>, Failure>> {
    let verifier = kreach_os::roots::verifier(provider())?;
    Some(base().map(|builder| builder.dangerous().with_custom_certificate_verifier(verifier)))
}

fn with_go_rules(trusted: Option<Vec<CertificateDer<'static>>>) -> Result<Builder<WantsClientCert>, Failure> {
    let verifier = Verifier { trusted, algorithms: provider().signature_verification_algorithms };
    Ok(base()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

fn present(builder: Builder<WantsClientCert>, chain: &[u8], key: &[u8]) -> Result<ClientConfig, Failure> {
    // As in Go, the content says which form a key has, whatever its label says.
    let labelled = PrivateKeyDer::from_pem_slice(key).ok();
    let key = labelled.as_ref().and_then(|key| PrivateKeyDer::try_from(key.secret_der()).ok());
    let key = key.ok_or_else(|| Failure::invalid("the client key is not an unencrypted PEM private key"))?;
    let key = provider().key_provider.load_private_key(key.clone_key());
    let key = key.map_err(|error| Failure::invalid(format!("cannot use the client key: {error}")))?;
    // Not `with_client_auth_cert`, which refuses the X.509 v1 certificates that Kubernetes accepts.
    let identity = CertifiedKey::new(certificates(chain)?, key);
    if identity.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
        return Err(Failure::invalid("the client key does not belong to the client certificate")
            .with_hint("use the key that the certificate was issued for"));
    }
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

/// Reads no further than 4 MiB.
pub fn read_pem(path: &Path) -> Result<Vec<u8>, Failure> {
    const MAX_BYTES: usize = 4 << 20;
    let mut pem = Vec::new();
    let read = fs_err::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut pem));
    if read.map_err(|error| Failure::invalid(error.to_string()))? > MAX_BYTES {
        return Err(Failure::invalid(format!("{} is larger than 4 MiB", path.display()))
            .with_hint("check that this is the right file"));
    }
    Ok(pem)
}

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// As Go does, it skips a block that is damaged.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Failure> {
    Some(CertificateDer::pem_slice_iter(pem).flatten().collect::<Vec<_>>())
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Failure::invalid("expected PEM certificates, starting with -----BEGIN CERTIFICATE-----"))
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Arc::new(store)
}

fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: OnceLock<Arc<RootCertStore>> = OnceLock::new();
    ROOTS.get_or_init(|| roots(rustls_native_certs::load_native_certs().certs)).clone()
}

fn system_certificates() -> &'static [CertificateDer<'static>] {
    static CERTIFICATES: OnceLock<Vec<CertificateDer<'static>>> = OnceLock::new();
    CERTIFICATES.get_or_init(|| rustls_native_certs::load_native_certs().certs)
}

/// Starts TLS with the server called `name`. A certificate that fails is `Denied`; a lost stream is `Unreachable`.
pub fn connect(
    config: Arc<ClientConfig>,
    name: &str,
    stream: Stream,
) -> BoxFuture<'_, Result<TlsStream<Stream>, Failure>> {
    Box::pin(async move {
        let server = ServerName::try_from(name.to_owned())
            .map_err(|_| Failure::invalid(format!("{name:?} is not a valid TLS server name")))?;
        let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(config).connect(server, stream));
        let error = match handshake.await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => error,
            Err(_) => std::io::ErrorKind::TimedOut.into(),
        };
        let message = format!("TLS with {name} failed: {error}");
        Err(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Failure::denied(message)
                .with_hint("check the certificate authority, the server's name and this machine's clock"),
            _ => Failure::within(&error).cloned().unwrap_or_else(|| Failure::unreachable(message)),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_bundle_is_refused() {
        assert!(Trust::from_file(Path::new("/dev/zero")).unwrap_err().message.contains("larger than 4 MiB"));
    }

    #[test]
    fn a_bundle_that_is_cut_short_is_refused() {
        assert!(certificates(b"-----BEGIN CERTIFICATE-----\nMAMC").is_err());
    }

    #[test]
    fn a_client_certificate_is_for_the_server_to_judge() {
        let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
        let not_v3 = "-----BEGIN CERTIFICATE-----\nMAMCAQE=\n-----END CERTIFICATE-----\n";
        assert!(Trust::Anyone.client_config_as(not_v3.as_bytes(), key.as_bytes()).is_ok());
    }
}
