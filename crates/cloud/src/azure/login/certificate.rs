//! An application's certificate and key, in PEM or in PKCS#12.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use aws_lc_rs::signature::{KeyPair, RsaKeyPair};
use base64::prelude::*;
use kreach_input::{MAX_FILE_BYTES, Text};
use kreach_net::Failure;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::{ExposeSecret, SecretString};

use super::pbe::{self, Decrypter};
use super::{Variables, pkcs12};

/// The tag of a DER sequence, which every PKCS#12 file starts with.
const SEQUENCE: u8 = 0x30;

pub(super) enum Location {
    /// Read at each login, so that a renewed certificate is picked up.
    File(PathBuf),
    Base64(SecretString),
}

pub(super) struct Certificate {
    location: Location,
    password: SecretString,
    password_variable: &'static str,
}

/// The certificates are in DER.
pub(super) struct Identity {
    pub key: RsaKeyPair,
    pub certificate: Vec<u8>,
    pub issuers: Vec<Vec<u8>>,
}

/// What a file holds, in any order.
struct Contents {
    key: Option<RsaKeyPair>,
    certificates: Vec<Vec<u8>>,
}

impl Certificate {
    pub(super) fn new(location: Location, password_variable: &'static str, variables: Variables) -> Self {
        Self {
            location,
            password: variables.untrimmed(password_variable).unwrap_or_default().into(),
            password_variable,
        }
    }

    pub(super) fn open(&self) -> Result<Identity, Failure> {
        let bytes = self.read()?;
        let pem = Text::from_bytes("", &bytes).ok().filter(|text| text.as_str().contains("-----BEGIN"));
        let Contents { key, mut certificates } = match pem {
            Some(pem) => self.decode_pem(pem.as_str())?,
            None if bytes.first() == Some(&SEQUENCE) => self.decode_pkcs12(&bytes)?,
            None => return Err(self.unusable("is neither PEM nor PKCS#12")),
        };
        let key = key.ok_or_else(|| self.unusable("holds no RSA private key"))?;
        let public_key = key.public_key().as_ref();
        let is_for_key = |certificate: &Vec<u8>| certificate.windows(public_key.len()).any(|part| part == public_key);
        let position = certificates.iter().position(is_for_key);
        let certificate =
            certificates.remove(position.ok_or_else(|| self.unusable("holds no certificate for its key"))?);
        Ok(Identity { key, certificate, issuers: certificates })
    }

    fn read(&self) -> Result<Vec<u8>, Failure> {
        match &self.location {
            Location::File(path) => {
                let misplaced = |error| Failure::invalid(format!("cannot read the Azure certificate: {error}"));
                kreach_input::refuse_content_as_path(path).map_err(misplaced)?;
                kreach_net::refuse_oversized(path)?;
                let mut bytes = Vec::new();
                let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes));
                read.map(|_| bytes).map_err(|error| self.unusable(&format!("cannot be read: {error}")))
            }
            Location::Base64(text) => {
                let unwrapped = SecretString::from(text.expose_secret().replace(['\r', '\n'], ""));
                BASE64_STANDARD.decode(unwrapped.expose_secret()).map_err(|_| self.unusable("is not base64"))
            }
        }
    }

    fn decode_pkcs12(&self, bytes: &[u8]) -> Result<Contents, Failure> {
        let archive = pkcs12::read(bytes, self.password.expose_secret()).map_err(|error| self.unreadable(&error))?;
        Ok(Contents {
            key: archive.keys.iter().find_map(|key| RsaKeyPair::from_pkcs8(key.expose_secret()).ok()),
            certificates: archive.certificates,
        })
    }

    fn decode_pem(&self, pem: &str) -> Result<Contents, Failure> {
        if pem.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self
                .unusable("has a key in OpenSSL's traditional encryption")
                .with_hint("convert the key with `openssl pkcs8 -topk8`"));
        }
        let key = match (encrypted_key(pem), PrivateKeyDer::from_pem_slice(pem.as_bytes())) {
            (Some(der), _) => {
                let plain = pkcs12::decrypt_key(&der, &mut Decrypter::new(self.password.expose_secret()));
                RsaKeyPair::from_pkcs8(plain.map_err(|error| self.unreadable(&error))?.expose_secret()).ok()
            }
            (None, Ok(PrivateKeyDer::Pkcs1(key))) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            (None, Ok(PrivateKeyDer::Pkcs8(key))) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok);
        Ok(Contents { key, certificates: certificates.map(|certificate| certificate.to_vec()).collect() })
    }

    fn unreadable(&self, error: &pbe::Error) -> Failure {
        self.unusable(&error.to_string()).with_hint(match error {
            pbe::Error::WrongPassword => format!("check {}", self.password_variable),
            _ => "convert it to PEM, with `openssl pkcs12 -noenc` or `openssl pkey`".to_owned(),
        })
    }

    fn unusable(&self, problem: &str) -> Failure {
        let place = match &self.location {
            Location::File(path) => path.display().to_string(),
            Location::Base64(_) => "in ARM_CLIENT_CERTIFICATE".to_owned(),
        };
        Failure::invalid(format!("the Azure certificate {place} {problem}"))
            .with_hint("it must hold the application's certificate and its RSA key, in PEM or PKCS#12")
    }
}

/// rustls skips sections of this kind.
fn encrypted_key(pem: &str) -> Option<Vec<u8>> {
    let (_, rest) = pem.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----")?;
    let (body, _) = rest.split_once("-----END")?;
    BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).ok()
}
