//! Decides whether a server is the one that was meant: by the pinned key, else by known_hosts, else by asking.

mod command;
pub(super) mod known_hosts;
mod record;
mod revoked;

use std::sync::Arc;

use kreach_net::Failure;
use russh::Preferred;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use self::known_hosts::Known;
pub(super) use self::record::Record;
use super::algorithms::{Accepted, is_too_short};
use super::config::{HostConfig, matches_list};

#[derive(Clone)]
pub(super) struct Verifier {
    record: Record,
    config: Arc<HostConfig>,
    pins: Vec<PublicKey>,
    known: Known,
    /// Off port 22, ssh falls back to what is known of the host without its port.
    known_without_port: Known,
}

#[derive(Debug)]
pub(super) enum Objection {
    Unknown(Box<PublicKey>),
    Refused(Failure),
}

impl From<Failure> for Objection {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

impl Verifier {
    pub(super) async fn new(record: Record, config: Arc<HostConfig>, pinned: Option<&str>) -> Result<Self, Failure> {
        let pins = pinned.map(parse_pins).transpose()?.unwrap_or_default();
        let mut known = Known::look_up(&record.files, &record.name)?;
        if pins.is_empty() {
            command::add_output(&mut known, &config, &record.name, None).await?;
        }
        let known_without_port =
            if record.has_port { Known::look_up(&record.files, &record.principal)? } else { Known::default() };
        Ok(Self { record, config, pins, known, known_without_port })
    }

    /// Adds a key that was accepted earlier in this run.
    pub(super) fn also_know(&mut self, key: PublicKey) {
        self.known.keys.push((key, "that this run added, and start it again".to_owned()));
    }

    /// Asks first for the kinds of key that can be checked; a server has several, and shows only one.
    pub(super) fn prefer_known_kinds(&self, preferred: &mut Preferred) {
        let known = if self.known.keys.is_empty() { &self.known_without_port } else { &self.known };
        let trusted: Vec<_> = if self.pins.is_empty() {
            known.keys.iter().map(|(key, _)| key).collect()
        } else {
            self.pins.iter().collect()
        };
        let same_kind = |a: &Algorithm, b: Algorithm| *a == b || (a.clone().is_rsa() && b.is_rsa());
        for kinds in [&mut preferred.key, &mut preferred.host_key_certificates] {
            kinds.to_mut().sort_by_key(|kind| !trusted.iter().any(|key| same_kind(kind, key.algorithm())));
        }
        let has_authority = !self.known.authorities.is_empty() || !self.known_without_port.authorities.is_empty();
        let checks_certificates = has_authority && self.pins.is_empty();
        if !checks_certificates && !preferred.key.is_empty() {
            preferred.host_key_certificates.to_mut().clear();
        }
    }

    pub(super) async fn verify(&mut self, shown: &PublicKeyOrCertificate) -> Result<(), Objection> {
        let key = key_of(shown);
        if self.pins.is_empty() {
            command::add_output(&mut self.known, &self.config, &self.record.name, Some(&key)).await?;
        }
        let is_shown = |other: &PublicKey| other.key_data() == key.key_data();
        let refuse = |why: &str, hint: String| {
            let message = format!("the host key of {} {why}; it is {}", self.record.name, fingerprint_of(shown));
            Err(Failure::denied(message).with_hint(hint).into())
        };
        if self.is_marked_revoked(&key) {
            return refuse("is marked @revoked", "give the server a new host key".to_owned());
        }
        if let PublicKeyOrCertificate::Certificate(certificate) = shown
            && self.is_marked_revoked(&certificate.signature_key().clone().into())
        {
            return refuse("is signed by a CA that is marked @revoked", "have it signed by your present CA".to_owned());
        }
        if revoked::is_listed(&self.config, shown).await? {
            return refuse("is in RevokedHostKeys", "give the server a new host key".to_owned());
        }
        if is_too_short(&key, self.config.number("requiredrsasize", 1024)?) {
            return refuse("is shorter than RequiredRSASize", "give the server a longer host key".to_owned());
        }
        if !self.pins.is_empty() {
            let hint = format!("if you know that the machine was rebuilt, set `host-key: {}`", line_of(&key));
            return if self.pins.iter().any(is_shown) { Ok(()) } else { refuse("is not the pinned one", hint) };
        }
        let is_certified =
            matches!(shown, PublicKeyOrCertificate::Certificate(certificate) if self.accepts(certificate));
        if is_certified || self.known.keys.iter().any(|(known, _)| is_shown(known)) {
            return Ok(());
        }
        match self.known.keys.first() {
            Some((_, place)) => refuse(
                "has changed",
                format!("someone may be in between; if you know that the machine was rebuilt, delete the line {place}"),
            ),
            None if self.known_without_port.keys.iter().any(|(known, _)| is_shown(known)) => Ok(()),
            None => Err(Objection::Unknown(key.into())),
        }
    }

    fn is_marked_revoked(&self, key: &PublicKey) -> bool {
        self.known
            .revoked
            .iter()
            .chain(&self.known_without_port.revoked)
            .any(|revoked| revoked.key_data() == key.key_data())
    }

    fn accepts(&self, certificate: &Certificate) -> bool {
        let authorities = self.known.authorities.iter().chain(&self.known_without_port.authorities);
        let authorities = authorities.filter(|key| !self.is_marked_revoked(key));
        let authorities: Vec<_> = authorities.map(|key| key.fingerprint(HashAlg::Sha256)).collect();
        certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().iter().any(|pattern| matches_list([pattern], &self.record.principal))
            && Accepted::by(&self.config, "casignaturealgorithms")
                .includes(certificate.signature().algorithm().as_str())
            && certificate.validate(&authorities).is_ok()
    }
}

fn key_of(shown: &PublicKeyOrCertificate) -> PublicKey {
    match shown {
        PublicKeyOrCertificate::PublicKey { key, .. } => key.clone(),
        PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key().clone().into(),
    }
}

pub(super) fn fingerprint_of(shown: &PublicKeyOrCertificate) -> String {
    key_of(shown).fingerprint(HashAlg::Sha256).to_string()
}

fn line_of(key: &PublicKey) -> String {
    PublicKey::from(key.key_data().clone()).to_string()
}

/// Also takes the lines of ssh-keyscan, which start with the host.
pub(super) fn parse_pins(text: &str) -> Result<Vec<PublicKey>, Failure> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        words.windows(2).find_map(|pair| PublicKey::from_openssh(&pair.join(" ")).ok())
    };
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(parse).collect::<Option<Vec<_>>>().filter(|pins| !pins.is_empty()).ok_or_else(|| {
        Failure::invalid("the `host-key` is not a public key")
            .with_hint("it looks like `ssh-ed25519 AAAA...`, as in the server's /etc/ssh/ssh_host_ed25519_key.pub")
    })
}
