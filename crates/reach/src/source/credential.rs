//! A login for the API server, and its form in client-go's exec protocol.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

/// A credential that states no expiry is read again after this long, in case it was rotated.
const REREAD_AFTER: Duration = Duration::from_secs(60);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub struct Credential {
    pub token: Option<SecretString>,
    /// A certificate chain and its key, both PEM.
    pub certificate: Option<(String, SecretString)>,
    pub expires: Option<SystemTime>,
    fetched: SystemTime,
}

impl Credential {
    pub(crate) fn new(
        token: Option<SecretString>,
        certificate: Option<(String, SecretString)>,
        expires: Option<SystemTime>,
    ) -> Option<Self> {
        let credential = Self { token, certificate, expires, fetched: SystemTime::now() };
        (credential.token.is_some() || credential.certificate.is_some()).then_some(credential)
    }

    /// By the wall clock, which unlike `Instant` keeps running while a laptop sleeps.
    pub(crate) fn is_stale(&self) -> bool {
        let now = SystemTime::now();
        self.expires.map_or(self.fetched + REREAD_AFTER < now, |expires| expires < now + RENEW_BEFORE_EXPIRY)
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.expires.is_none_or(|expires| expires > SystemTime::now())
    }

    /// Reads an ExecCredential. Errors quote nothing from it.
    pub fn from_exec_json(json: &[u8]) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Document {
            status: Status,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            token: Option<SecretString>,
            client_certificate_data: Option<String>,
            client_key_data: Option<SecretString>,
            expiration_timestamp: Option<Timestamp>,
        }
        let read = |Document { status }| {
            let token = status.token.filter(|token| !token.expose_secret().is_empty());
            let certificate =
                status.client_certificate_data.filter(|chain| !chain.is_empty()).zip(status.client_key_data);
            Self::new(token, certificate, status.expiration_timestamp.map(Into::into))
        };
        let credential = serde_json::from_slice(json).ok().and_then(read);
        credential.ok_or_else(|| Failure::denied("the output is not an ExecCredential with a token or a certificate"))
    }

    /// An ExecCredential of this API version.
    pub fn to_exec_json(&self, api_version: &str) -> SecretString {
        let mut status = json!({});
        if let Some(token) = &self.token {
            status["token"] = token.expose_secret().into();
        }
        if let Some((chain, key)) = &self.certificate {
            status["clientCertificateData"] = chain.as_str().into();
            status["clientKeyData"] = key.expose_secret().into();
        }
        if let Some(expires) = self.expires.and_then(|time| Timestamp::try_from(time).ok()) {
            status["expirationTimestamp"] = format!("{expires:.0}").into();
        }
        json!({ "kind": "ExecCredential", "apiVersion": api_version, "spec": {}, "status": status }).to_string().into()
    }
}
