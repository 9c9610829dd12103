//! A login for the API server, and its form in client-go's exec protocol.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use kreach_input::Text;
use kreach_net::Failure;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

/// A credential that states no expiry is read again after this long, in case it was rotated.
const REREAD_AFTER: Duration = Duration::from_secs(60);
/// Or half its life before, for one that lasts less than twice this.
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(120);
/// If a replacement is refused too, the source rests this long, so that a client's retries do not become many logins.
pub(crate) const REST_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// The start of the year 1, which a plugin in Go prints for a time that is not set.
const GO_ZERO_TIME: i64 = -62_135_596_800;

#[derive(Debug, Clone)]
pub struct Credential {
    pub token: Option<SecretString>,
    /// A certificate chain and its key, both PEM.
    pub certificate: Option<(String, SecretString)>,
    pub expires: Option<SystemTime>,
    fetched: SystemTime,
    from_plugin: bool,
}

impl Credential {
    pub fn new(
        token: Option<SecretString>,
        certificate: Option<(String, SecretString)>,
        expires: Option<SystemTime>,
    ) -> Option<Self> {
        let credential = Self { token, certificate, expires, fetched: SystemTime::now(), from_plugin: false };
        (credential.token.is_some() || credential.certificate.is_some()).then_some(credential)
    }

    /// By the wall clock, which unlike `Instant` keeps running while a laptop sleeps.
    pub(crate) fn is_stale(&self) -> bool {
        let now = SystemTime::now();
        let Some(expires) = self.expires else { return self.fetched + REREAD_AFTER < now };
        let life = expires.duration_since(self.fetched).unwrap_or_default();
        expires < now + RENEW_BEFORE_EXPIRY.min(life / 2)
    }

    pub(crate) fn is_from_plugin(&self) -> bool {
        self.from_plugin
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        fn parts(credential: &Credential) -> (Option<&str>, Option<&String>) {
            let chain = credential.certificate.as_ref().map(|(chain, _)| chain);
            (credential.token.as_ref().map(ExposeSecret::expose_secret), chain)
        }
        parts(self) == parts(other)
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.expires.is_none_or(|expires| expires > SystemTime::now())
    }

    /// Reads an ExecCredential, which client-go also takes in YAML. Errors quote nothing from it.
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
            let expires = status.expiration_timestamp.filter(|time| time.as_second() != GO_ZERO_TIME);
            Self::new(token, certificate, expires.map(Into::into)).map(|read| Self { from_plugin: true, ..read })
        };
        let credential = Text::from_bytes("output", json).and_then(|text| text.go_yaml()).ok().flatten().and_then(read);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_lived_credential_is_kept_for_half_its_life() {
        for (age, left, is_stale) in [(40, 60, false), (60, 40, true), (3000, 130, false), (3000, 110, true)] {
            let now = SystemTime::now();
            let new = Credential::new(Some("token".into()), None, Some(now + Duration::from_secs(left))).unwrap();
            let credential = Credential { fetched: now - Duration::from_secs(age), ..new };
            assert_eq!(credential.is_stale(), is_stale, "{age} s old with {left} s left");
        }
    }
}
