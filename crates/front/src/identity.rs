//! The certificate that local clients see in place of the API server's.

use std::sync::Arc;

use aws_lc_rs::hmac;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use kreach_net::{Failure, tls};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::{ExposeSecret, SecretString};

pub const PLACEHOLDER_DOMAIN: &str = ".kreach.invalid";

/// Stands in a kubeconfig for an API server whose name is not known.
pub fn placeholder_host(name: &str) -> String {
    let label: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).take(63).collect();
    format!(
        "{}{PLACEHOLDER_DOMAIN}",
        Some(label.trim_matches('-')).filter(|label| !label.is_empty()).unwrap_or("cluster")
    )
}

const AUTHORITY_NAME: &str = "kreach local CA";
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A CA and the one certificate that it ever signed, in PEM. The CA's key no longer exists.
#[derive(Clone)]
pub struct LocalIdentity {
    /// `CLUSTER.kreach.invalid`: fixed, since the real name may not exist yet, and never resolvable.
    pub host: String,
    pub authority: String,
    pub certificate: String,
    pub key: SecretString,
}

impl LocalIdentity {
    /// The longest that macOS accepts for a server's certificate is 825 days.
    pub const LIFETIME_DAYS: i32 = 800;

    pub fn generate(cluster: &str) -> Self {
        Self::sign(placeholder_host(cluster)).expect("the name is plain ASCII, and the keys are of the default kind")
    }

    fn sign(host: String) -> Result<Self, rcgen::Error> {
        let mut params = dated(CertificateParams::default(), AUTHORITY_NAME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let mut params = dated(CertificateParams::new([host.clone()])?, "kreach");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's default TLS settings insist on this extension.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &authority)?.pem();
        Ok(Self { host, authority: authority.pem(), certificate, key: key.serialize_pem().into() })
    }

    /// A bearer token that only those who have the key can work out, and that is worth nothing beyond the front.
    pub fn secret(&self) -> SecretString {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.key.expose_secret().as_bytes());
        format!("kreach-local-{}", hex::encode(hmac::sign(&key, b"client secret v1"))).into()
    }

    /// Whether this PEM bundle has a CA that kreach made. It detects a mistake, and proves nothing.
    pub fn is_among(bundle: &[u8]) -> bool {
        let name = AUTHORITY_NAME.as_bytes();
        CertificateDer::pem_slice_iter(bundle).flatten().any(|der| der.windows(name.len()).any(|part| part == name))
    }

    pub(crate) fn server_config(&self) -> Result<Arc<ServerConfig>, Failure> {
        let build = || {
            let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
            let key = PrivateKeyDer::from_pem_slice(self.key.expose_secret().as_bytes()).ok()?;
            let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
            builder.ok()?.with_no_client_auth().with_single_cert(vec![certificate], key).ok()
        };
        build().map(Arc::new).ok_or_else(|| Failure::invalid(format!("the certificate for {} is damaged", self.host)))
    }
}

fn dated(mut params: CertificateParams, name: &str) -> CertificateParams {
    let midnight = |days: i32| {
        let date = (Timestamp::now() + DAY * days).to_zoned(TimeZone::UTC).date();
        rcgen::date_time_ymd(date.year().into(), date.month().cast_unsigned(), date.day().cast_unsigned())
    };
    params.not_before = midnight(-1);
    params.not_after = midnight(LocalIdentity::LIFETIME_DAYS);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
