//! Fuzzes the certificate that an API server shows.

use std::time::Duration;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::certificate::Certificate;
use super::provider;
use super::verifier::Verifier;

/// In 2030, when the seeds are valid.
const NOW: Duration = Duration::from_secs(1_900_000_000);

/// Whatever it says, sending it again as its own issuer does not make it trusted.
pub fn certificate(data: &[u8]) {
    let algorithms = provider().signature_verification_algorithms;
    if let Some(certificate) = Certificate::parse(data) {
        certificate.may_sign_certificates();
        certificate.allows_intermediates(1);
        certificate.is_signed_by(&certificate, algorithms.all);
    }
    let verifier = Verifier { trusted: Some(Vec::new()), algorithms };
    let sent = [CertificateDer::from(data)];
    let now = UnixTime::since_unix_epoch(NOW);
    for name in ["api.corp", "192.0.2.1"].into_iter().flat_map(TryInto::try_into) {
        assert!(verifier.verify_server_cert(&sent[0], &sent, &name, &[], now).is_err());
    }
}
