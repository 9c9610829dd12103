//! go-plugin's mutual TLS: each side makes a certificate for this one process, and accepts only the other's.

use std::error::Error;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

/// A new certificate, and a server that shows it and admits only the holder of `client`, which is PEM.
pub(crate) fn acceptor(client: &str) -> Result<(CertificateDer<'static>, TlsAcceptor), Box<dyn Error + Send + Sync>> {
    let provider = kreach_net::tls::provider();
    let certificate = CertificateDer::from_pem_slice(client.as_bytes())
        .map_err(|error| format!("PLUGIN_CLIENT_CERT is not a certificate: {error}"))?;
    let pinned = Pinned { certificate, algorithms: provider.signature_verification_algorithms };
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(pinned))
        .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((own.cert.der().clone(), Arc::new(config).into()))
}

/// Terraform's certificate is its own CA, which path validation refuses, so it is compared byte for byte.
#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        (*shown == self.certificate).then(ClientCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(&self, message: &[u8], by: &CertificateDer<'_>, proof: &DigitallySignedStruct) -> Signed {
        verify_tls12_signature(message, by, proof, &self.algorithms)
    }

    fn verify_tls13_signature(&self, message: &[u8], by: &CertificateDer<'_>, proof: &DigitallySignedStruct) -> Signed {
        verify_tls13_signature(message, by, proof, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use kreach_net::tls::{Trust, connect};

    use super::*;

    #[tokio::test]
    async fn only_the_announced_client_is_admitted() {
        let [terraform, stranger] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let (_, acceptor) = acceptor(&terraform.cert.pem()).unwrap();
        for (client, admitted) in [(Some(&terraform), true), (Some(&stranger), false), (None, false)] {
            let config = client.map_or_else(
                || Trust::Anyone.client_config(),
                |it| {
                    Trust::Anyone.client_config_as(it.cert.pem().as_bytes(), it.signing_key.serialize_pem().as_bytes())
                },
            );
            let (near, far) = tokio::io::duplex(1 << 16);
            let connecting = connect(Arc::new(config.unwrap()), "localhost", Box::new(near));
            assert_eq!(tokio::join!(acceptor.accept(far), connecting).0.is_ok(), admitted);
        }
    }
}
