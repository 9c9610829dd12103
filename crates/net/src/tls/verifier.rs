//! Judges an API server's certificate as Go's crypto/x509 does, and so as kubectl does.
//!
//! rustls follows the rules of the public web, which refuse much that private clusters use: a certificate that is its
//! own authority, or one that is trusted by itself. It also takes a root on trust after its expiry, which Go does not.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

/// Go's limit, which keeps a server from making the search for a chain endless.
const MAX_SIGNATURE_CHECKS: u32 = 100;

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    pub trusted: Option<Vec<CertificateDer<'static>>>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trusted) = &self.trusted {
            let leaf = parse(end_entity)?;
            leaf.check_usable(now)?;
            leaf.check_name(name)?;
            if !trusted.contains(end_entity) {
                self.check_chain(&leaf, intermediates, trusted, now)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    // rustls's own checks of these two first parse the certificate, and refuse one of version 1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = parse(certificate)?;
        let for_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = for_scheme.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| server.has_signed(message, signed.signature(), *algorithm)) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &parse(certificate)?.key_info.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    fn check_chain(
        &self,
        leaf: &Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let sent: Vec<_> = intermediates.iter().filter_map(|der| Certificate::parse(der)).collect();
        let is_named = |root: &Certificate<'_>| sent.iter().chain([leaf]).any(|child| child.names_as_issuer(root));
        let mut roots: Vec<_> = trusted.iter().filter_map(|der| Certificate::parse(der)).filter(is_named).collect();
        let fault_of_a_root = roots.iter().find_map(|root| root.check_usable(now).err());
        roots.retain(|root| root.check_usable(now).is_ok() && (root.is_version_1 || root.may_sign_certificates()));
        if roots.is_empty() {
            return Err(fault_of_a_root.unwrap_or(CertificateError::UnknownIssuer).into());
        }

        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().map(|root| root.der.into()));
        let by_web_rules = ParsedCertificate::try_from(&CertificateDer::from(leaf.der)).and_then(|leaf| {
            verify_server_cert_signed_by_trust_anchor(&leaf, &store, intermediates, now, self.algorithms.all)
        });
        let mut search =
            ChainSearch { roots: &roots, sent: &sent, now, algorithms: self.algorithms, signatures_checked: 0 };
        by_web_rules.or_else(|error| if search.reaches_a_root(leaf, 0) { Ok(()) } else { Err(error) })
    }
}

/// Finds the chains that rustls refuses only for their form: a server's certificate that is marked as an authority, a
/// purpose of "any", or critical policies. A chain with constraints is left to rustls alone, which enforces them.
struct ChainSearch<'a> {
    roots: &'a [Certificate<'a>],
    sent: &'a [Certificate<'a>],
    now: UnixTime,
    algorithms: WebPkiSupportedAlgorithms,
    signatures_checked: u32,
}

impl<'a> ChainSearch<'a> {
    /// `depth` counts the intermediates from the server's certificate up to and including `child`.
    fn reaches_a_root(&mut self, child: &Certificate<'a>, depth: u32) -> bool {
        self.roots.iter().any(|root| self.has_issued(root, child, depth))
            || self.sent.iter().any(|parent| {
                parent.der != child.der
                    && parent.may_sign_certificates()
                    && self.has_issued(parent, child, depth)
                    && self.reaches_a_root(parent, depth + 1)
            })
    }

    fn has_issued(&mut self, parent: &Certificate<'a>, child: &Certificate<'a>, depth: u32) -> bool {
        let may_have = child.names_as_issuer(parent)
            && parent.check_usable(self.now).is_ok()
            && parent.allows_intermediates(depth)
            && !parent.has_constraints();
        self.signatures_checked += u32::from(may_have);
        may_have && self.signatures_checked <= MAX_SIGNATURE_CHECKS && child.is_signed_by(parent, self.algorithms.all)
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<Certificate<'a>, CertificateError> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding)
}
