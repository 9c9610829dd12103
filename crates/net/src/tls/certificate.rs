//! The parts of an X.509 certificate (RFC 5280 section 4) that decide whether Go accepts it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};
use rustls::CertificateError;
use rustls::pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime};

const BOOLEAN: u8 = 0x01;
const INTEGER: u8 = 0x02;
const UTC_TIME: u8 = 0x17;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;

// Object identifiers, encoded. Those of extensions are under 2.5.29.
const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const NAME_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 30];
const CRL_DISTRIBUTION_POINTS: &[u8] = &[0x55, 0x1d, 31];
const CERTIFICATE_POLICIES: &[u8] = &[0x55, 0x1d, 32];
const POLICY_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 36];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 0x1d, 37];
const ANY_PURPOSE: &[u8] = &[0x55, 0x1d, 37, 0];
const SERVER_AUTHENTICATION: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 1];

const MAY_BE_CRITICAL: [&[u8]; 8] = [
    KEY_USAGE,
    SUBJECT_ALT_NAME,
    BASIC_CONSTRAINTS,
    NAME_CONSTRAINTS,
    CRL_DISTRIBUTION_POINTS,
    CERTIFICATE_POLICIES,
    POLICY_CONSTRAINTS,
    EXTENDED_KEY_USAGE,
];
const KEY_CERT_SIGN_BIT: u8 = 0x04;

pub(super) struct Certificate<'a> {
    pub der: &'a [u8],
    /// Its SubjectPublicKeyInfo.
    pub key_info: &'a [u8],
    key_algorithm: &'a [u8],
    key: &'a [u8],
    signed_part: &'a [u8],
    signature_algorithm: &'a [u8],
    signature: &'a [u8],
    issuer: &'a [u8],
    subject: &'a [u8],
    not_before: UnixTime,
    not_after: UnixTime,
    /// Version 1 has no way to say that a certificate is an authority's.
    pub is_version_1: bool,
    extensions: BTreeMap<&'a [u8], Extension<'a>>,
}

struct Extension<'a> {
    critical: bool,
    value: Element<'a>,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        let [signed, signature_algorithm, signature] = Element::parse(der)?.children()?[..] else { return None };
        let fields = signed.children()?;
        let is_version_1 = fields.first()?.tag != VERSION;
        let [_serial, algorithm, issuer, validity, subject, key_info, ref rest @ ..] =
            fields[usize::from(!is_version_1)..]
        else {
            return None;
        };
        let [not_before, not_after] = validity.children()?[..] else { return None };
        let [key_algorithm, key] = key_info.children()?[..] else { return None };
        let extensions = match rest.iter().find(|field| field.tag == EXTENSIONS) {
            Some(list) => parse_extensions(list)?,
            None => BTreeMap::new(),
        };
        (algorithm.whole == signature_algorithm.whole).then_some(Self {
            der,
            key_info: key_info.whole,
            key_algorithm: key_algorithm.content,
            key: key.bits()?,
            signed_part: signed.whole,
            signature_algorithm: signature_algorithm.content,
            signature: signature.bits()?,
            issuer: issuer.whole,
            subject: subject.whole,
            not_before: not_before.time()?,
            not_after: not_after.time()?,
            is_version_1,
            extensions,
        })
    }

    /// What every certificate of a server's chain must pass.
    pub(super) fn check_usable(&self, time: UnixTime) -> Result<(), CertificateError> {
        if time < self.not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before: self.not_before });
        }
        if time > self.not_after {
            return Err(CertificateError::ExpiredContext { time, not_after: self.not_after });
        }
        if self.extensions.iter().any(|(id, extension)| extension.critical && !MAY_BE_CRITICAL.contains(id)) {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        let serves = |purpose: &Element<'_>| [SERVER_AUTHENTICATION, ANY_PURPOSE].contains(&purpose.content);
        if self.extensions.contains_key(EXTENDED_KEY_USAGE) && !self.items(EXTENDED_KEY_USAGE).iter().any(serves) {
            return Err(CertificateError::InvalidPurpose);
        }
        Ok(())
    }

    /// Only alternative names count: Go ignores the common name.
    pub(super) fn check_name(&self, expected: &ServerName<'_>) -> Result<(), CertificateError> {
        let listed = self.items(SUBJECT_ALT_NAME);
        let names = listed.iter().filter(|name| name.tag == DNS_NAME).filter_map(|name| name.text());
        let addresses = listed.iter().filter(|name| name.tag == IP_ADDRESS).filter_map(|name| name.address());
        let is_listed = match expected {
            ServerName::DnsName(host) => names.clone().any(|pattern| covers(pattern, host.as_ref())),
            ServerName::IpAddress(host) => addresses.clone().any(|it| it == IpAddr::from(*host).to_canonical()),
            _ => false,
        };
        if is_listed {
            return Ok(());
        }
        let names = names.map(|name| match name.parse::<IpAddr>() {
            Ok(_) => format!("{name} as a DNS name, which does not cover that address"),
            Err(_) => name.escape_default().to_string(),
        });
        let presented = names.chain(addresses.map(|address| address.to_string())).collect();
        Err(CertificateError::NotValidForNameContext { expected: expected.to_owned(), presented })
    }

    pub(super) fn is_authority(&self) -> bool {
        self.items(BASIC_CONSTRAINTS).first().is_some_and(|flag| flag.tag == BOOLEAN && flag.content == [0xff])
    }

    pub(super) fn may_sign_certificates(&self) -> bool {
        // The first byte of a bit string counts its unused bits.
        let allows = |usage: &Extension<'_>| usage.value.content.get(1).is_some_and(|it| it & KEY_CERT_SIGN_BIT != 0);
        self.is_authority() && self.extensions.get(KEY_USAGE).is_none_or(allows)
    }

    pub(super) fn allows_intermediates(&self, count: u32) -> bool {
        let limit = self.items(BASIC_CONSTRAINTS).into_iter().find(|field| field.tag == INTEGER);
        limit.is_none_or(|limit| u32::from_der(limit.whole).is_ok_and(|limit| count <= limit))
    }

    /// Whether it limits the names or the policies of the certificates under it.
    pub(super) fn has_constraints(&self) -> bool {
        [NAME_CONSTRAINTS, POLICY_CONSTRAINTS].iter().any(|id| self.extensions.contains_key(id))
    }

    pub(super) fn names_as_issuer(&self, other: &Self) -> bool {
        self.issuer == other.subject
    }

    pub(super) fn is_signed_by(&self, issuer: &Self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let mut named = algorithms.iter().filter(|it| it.signature_alg_id().as_ref() == self.signature_algorithm);
        named.any(|algorithm| issuer.has_signed(self.signed_part, self.signature, *algorithm))
    }

    pub(super) fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithm: &dyn SignatureVerificationAlgorithm,
    ) -> bool {
        algorithm.public_key_alg_id().as_ref() == self.key_algorithm
            && algorithm.verify_signature(self.key, message, signature).is_ok()
    }

    /// The members of an extension that is a sequence. One that is absent or damaged has none, and so grants nothing.
    fn items(&self, id: &[u8]) -> Vec<Element<'a>> {
        self.extensions.get(id).and_then(|extension| extension.value.children()).unwrap_or_default()
    }
}

fn parse_extensions<'a>(list: &Element<'a>) -> Option<BTreeMap<&'a [u8], Extension<'a>>> {
    let mut extensions = BTreeMap::new();
    for entry in Element::parse(list.content)?.children()? {
        let (id, critical, wrapped) = match entry.children()?[..] {
            [id, wrapped] => (id, false, wrapped),
            [id, critical, wrapped] => (id, critical.content != [0], wrapped),
            _ => return None,
        };
        // A private extension may hold anything.
        let value = Element::parse(wrapped.content).unwrap_or_default();
        if extensions.insert(id.content, Extension { critical, value }).is_some() {
            return None;
        }
    }
    Some(extensions)
}

/// A wildcard is the whole first label, and stands for exactly one. Unlike browsers, Go allows `*.internal`.
fn covers(pattern: &str, host: &str) -> bool {
    if pattern.eq_ignore_ascii_case(host) {
        return true;
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

/// One value in DER.
#[derive(Clone, Copy, Default)]
struct Element<'a> {
    tag: u8,
    whole: &'a [u8],
    content: &'a [u8],
}

impl<'a> Element<'a> {
    fn parse(whole: &'a [u8]) -> Option<Self> {
        Some(Self { tag: *whole.first()?, whole, content: AnyRef::from_der(whole).ok()?.value() })
    }

    fn children(&self) -> Option<Vec<Self>> {
        let mut reader = SliceReader::new(self.content).ok()?;
        let mut children = Vec::new();
        while !reader.is_finished() {
            children.push(Self::parse(reader.tlv_bytes().ok()?)?);
        }
        Some(children)
    }

    fn bits(&self) -> Option<&'a [u8]> {
        self.content.strip_prefix(&[0])
    }

    fn text(&self) -> Option<&'a str> {
        std::str::from_utf8(self.content).ok()
    }

    fn address(&self) -> Option<IpAddr> {
        let short = <[u8; 4]>::try_from(self.content).map(IpAddr::from);
        short.or_else(|_| <[u8; 16]>::try_from(self.content).map(IpAddr::from)).ok().map(|it| it.to_canonical())
    }

    fn time(&self) -> Option<UnixTime> {
        let since_1970: Duration = match self.tag {
            UTC_TIME => UtcTime::from_der(self.whole).ok()?.to_unix_duration(),
            _ => GeneralizedTime::from_der(self.whole).ok()?.to_unix_duration(),
        };
        Some(UnixTime::since_unix_epoch(since_1970))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_whole_label() {
        for (pattern, host) in [("*.internal", "api.internal"), ("API.corp", "api.corp."), ("*.a.b", "x.A.b")] {
            assert!(covers(pattern, host), "{pattern} {host}");
        }
        for (pattern, host) in [("*.b", "x.a.b"), ("*.a.b", "a.b"), ("*", "a"), ("a*.b", "ab.b"), ("a.*", "a.b")] {
            assert!(!covers(pattern, host), "{pattern} {host}");
        }
    }

    #[test]
    fn no_change_to_a_certificate_keeps_its_signature_or_panics() {
        let made = rcgen::generate_simple_self_signed(["api.internal".to_owned()]).unwrap();
        let der = made.cert.der().to_vec();
        let original = Certificate::parse(&der).unwrap();
        let algorithms = crate::tls::provider().signature_verification_algorithms.all;
        assert!(original.is_signed_by(&original, algorithms));
        for index in 0..der.len() {
            assert!(Certificate::parse(&der[..index]).is_none());
            let mut changed = der.clone();
            changed[index] ^= 0x01;
            let Some(changed) = Certificate::parse(&changed) else { continue };
            let _ = changed.check_name(&"api.internal".try_into().unwrap());
            let says_the_same = changed.signed_part == original.signed_part;
            assert!(says_the_same || !changed.is_signed_by(&original, algorithms), "byte {index}");
        }
    }
}
