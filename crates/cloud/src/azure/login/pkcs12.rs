//! Takes the keys and certificates out of a PKCS#12 file (RFC 7292).
//!
//! Its MAC is not checked: whoever can change the file can as well replace it, and a wrong password fails to decrypt.
//!
//! p12-keystore 0.4 does not fit. It has a fixed limit of 1,000,000 rounds for each key derivation, does not zero the
//! keys that it decrypts, and has no call for an encrypted PEM key, so the `pbe` module would have to stay.

use pkcs8::ObjectIdentifier;
use pkcs8::der::Decode;
use pkcs8::der::asn1::AnyRef;
use secrecy::{ExposeSecret, SecretSlice};

use super::asn1::{fields, members, typed, unwrapped};
use super::pbe::{Decrypter, Error};

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const ENCRYPTED_DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.6");
const KEY_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.1");
const SHROUDED_KEY_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");
const CERTIFICATE_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.3");

/// All in DER, and the keys in PKCS#8.
#[derive(Default)]
pub(super) struct Archive {
    pub keys: Vec<SecretSlice<u8>>,
    pub certificates: Vec<Vec<u8>>,
}

pub(super) fn read(file: &[u8], password: &str) -> Result<Archive, Error> {
    let mut decrypter = Decrypter::new(password);
    let mut archive = Archive::default();
    let [_version, safes] = fields(AnyRef::from_der(file)?)?;
    let (DATA, safes) = typed(safes)? else { return Err(Error::Unsupported) };
    for safe in members(AnyRef::from_der(unwrapped(safes)?.value())?)? {
        match typed(safe)? {
            (DATA, bags) => archive.add_bags(AnyRef::from_der(unwrapped(bags)?.value())?, &mut decrypter)?,
            (ENCRYPTED_DATA, content) => {
                let [_version, encrypted] = fields(unwrapped(content)?)?;
                let [_kind, algorithm, ciphertext] = fields(encrypted)?;
                let bags = decrypter.decrypt(algorithm, ciphertext.value())?;
                archive.add_bags(AnyRef::from_der(bags.expose_secret())?, &mut decrypter)?;
            }
            _ => return Err(Error::Unsupported),
        }
    }
    Ok(archive)
}

/// Decrypts PKCS#8's `EncryptedPrivateKeyInfo`, which is also what PEM calls an `ENCRYPTED PRIVATE KEY`.
pub(super) fn decrypt_key(encrypted: &[u8], decrypter: &mut Decrypter) -> Result<SecretSlice<u8>, Error> {
    let [algorithm, ciphertext] = fields(AnyRef::from_der(encrypted)?)?;
    decrypter.decrypt(algorithm, ciphertext.value())
}

impl Archive {
    fn add_bags(&mut self, bags: AnyRef<'_>, decrypter: &mut Decrypter) -> Result<(), Error> {
        for bag in members(bags)? {
            match typed(bag)? {
                (KEY_BAG, key) => self.keys.push(key.value().to_vec().into()),
                (SHROUDED_KEY_BAG, key) => self.keys.push(decrypt_key(key.value(), decrypter)?),
                (CERTIFICATE_BAG, bag) => {
                    let (_format, certificate) = typed(unwrapped(bag)?)?;
                    self.certificates.push(unwrapped(certificate)?.value().to_vec());
                }
                _ => {}
            }
        }
        Ok(())
    }
}
