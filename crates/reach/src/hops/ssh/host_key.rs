//! Decides whether a server is the one that was meant: by the pinned key, else by known_hosts, else by asking.

use std::borrow::Cow;
use std::path::PathBuf;

use kreach_net::Failure;
use russh::Preferred;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::known_hosts::{self, Known};
use crate::Ui;

/// Where a host's key is looked up, and stored once it is accepted.
#[derive(Clone)]
pub(super) struct Record {
    /// The name in known_hosts.
    pub name: String,
    /// The name that a host certificate must carry.
    pub principal: String,
    /// A new key goes into the first.
    pub files: Vec<PathBuf>,
    /// Behind a hop that the cloud authenticates, nobody can stand in between, so the first key seen is believed.
    pub trust_first_use: bool,
}

#[derive(Clone)]
pub(super) struct Verifier {
    record: Record,
    pins: Vec<PublicKey>,
    known: Known,
}

#[derive(Debug)]
pub(super) enum Objection {
    Unknown(Box<PublicKey>),
    Refused(Failure),
}

impl Verifier {
    pub(super) fn new(record: Record, pinned: Option<&str>) -> Result<Self, Failure> {
        let pins = pinned.map(parse_pins).transpose()?.unwrap_or_default();
        Ok(Self { known: Known::look_up(&record.files, &record.name)?, record, pins })
    }

    /// Adds a key that was accepted earlier in this run.
    pub(super) fn also_knowing(mut self, key: Option<PublicKey>) -> Self {
        self.known.keys.extend(key.map(|key| (key, "that this run added, and start it again".to_owned())));
        self
    }

    /// Asks first for the kinds of key that can be checked; a server has several, and shows only one.
    pub(super) fn prefer_known_kinds(&self, preferred: &mut Preferred) {
        let known: Vec<_> = self.known.keys.iter().map(|(key, _)| key).collect();
        let trusted = if self.pins.is_empty() { known } else { self.pins.iter().collect() };
        let same_kind = |a: &Algorithm, b: Algorithm| *a == b || (a.clone().is_rsa() && b.is_rsa());
        let mut kinds = preferred.key.to_vec();
        kinds.sort_by_key(|kind| !trusted.iter().any(|key| same_kind(kind, key.algorithm())));
        if self.pins.is_empty() && !self.known.authorities.is_empty() {
            preferred.host_key_certificates = Cow::Owned(kinds.clone());
        }
        preferred.key = Cow::Owned(kinds);
    }

    pub(super) fn verify(&self, shown: &PublicKeyOrCertificate) -> Result<(), Objection> {
        let key = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.clone(),
            PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key().clone().into(),
        };
        let is_shown = |other: &PublicKey| other.key_data() == key.key_data();
        let refuse = |why: &str, hint: String| {
            let message =
                format!("the host key of {} {why}; it is {}", self.record.name, key.fingerprint(HashAlg::Sha256));
            Err(Objection::Refused(Failure::denied(message).with_hint(hint)))
        };
        if self.known.revoked.iter().any(is_shown) {
            return refuse("is marked @revoked", "give the server a new host key".to_owned());
        }
        if !self.pins.is_empty() {
            let hint = format!("if you know that the machine was rebuilt, set `host-key: {}`", line_of(&key));
            return if self.pins.iter().any(is_shown) { Ok(()) } else { refuse("is not the pinned one", hint) };
        }
        let certified = matches!(shown, PublicKeyOrCertificate::Certificate(certificate) if self.accepts(certificate));
        if certified || self.known.keys.iter().any(|(known, _)| is_shown(known)) {
            return Ok(());
        }
        match self.known.keys.first() {
            Some((_, place)) => refuse(
                "has changed",
                format!("someone may be in between; if you know that the machine was rebuilt, delete the line {place}"),
            ),
            None => Err(Objection::Unknown(key.into())),
        }
    }

    fn accepts(&self, certificate: &Certificate) -> bool {
        let is_revoked =
            |key: &&PublicKey| self.known.revoked.iter().any(|revoked| revoked.key_data() == key.key_data());
        let authorities = self.known.authorities.iter().filter(|key| !is_revoked(key));
        let authorities: Vec<_> = authorities.map(|key| key.fingerprint(HashAlg::Sha256)).collect();
        certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().contains(&self.record.principal)
            && certificate.validate(&authorities).is_ok()
    }

    /// Stores a key that was never seen, if the cloud or the user vouches for it.
    pub(super) async fn adopt(&self, key: &PublicKey, ui: &dyn Ui) -> Result<(), Failure> {
        let Record { name, files, trust_first_use, .. } = &self.record;
        let (fingerprint, line) = (key.fingerprint(HashAlg::Sha256), line_of(key));
        let question =
            format!("The host key of {name} is not known. It is {} {fingerprint}.\nTrust it?", key.algorithm());
        if !trust_first_use && !ui.confirm(&question).await {
            return Err(Failure::denied(format!("the host key of {name} is not known; it is {fingerprint}"))
                .with_hint(format!("once you have checked it, pin it in the ssh hop with `host-key: {line}`")));
        }
        if let Some(file) = files.first() {
            match known_hosts::append(file, name, &line) {
                Ok(()) => ui.note(&format!("added the host key of {name} ({fingerprint}) to {}", file.display())),
                Err(error) => ui.warn(&format!("the host key will not be remembered: {error}")),
            }
        }
        Ok(())
    }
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
