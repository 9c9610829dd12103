//! Password-based encryption, as certificate files use it: PBES2, and the two older schemes of PKCS#12 that Windows,
//! Key Vault and OpenSSL 1 write.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Encode};
use pkcs8::pkcs5::EncryptionScheme;
use secrecy::{ExposeSecret, SecretSlice};

use super::asn1::{fields, typed};

const PBES2: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.5.13");
const SHA1_AND_TRIPLE_DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.3");
const SHA1_AND_40_BIT_RC2: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.6");
/// Of key derivation, for one file. Tools write 2,000 to 600,000 for each of its two parts.
const MAX_ITERATIONS: u32 = 2_000_000;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("is damaged, or is not in DER")]
    Malformed,
    #[error("is protected in a way that kreach cannot read")]
    Unsupported,
    #[error("asks for more than {MAX_ITERATIONS} rounds of key derivation")]
    TooCostly,
    #[error("cannot be decrypted with its password")]
    WrongPassword,
}

impl From<pkcs8::der::Error> for Error {
    fn from(_: pkcs8::der::Error) -> Self {
        Self::Malformed
    }
}

pub(super) struct Decrypter<'a> {
    password: &'a str,
    iterations_left: u32,
}

impl<'a> Decrypter<'a> {
    pub(super) fn new(password: &'a str) -> Self {
        Self { password, iterations_left: MAX_ITERATIONS }
    }

    /// The plaintext is one DER value, which tells a wrong password that happens to leave valid padding.
    pub(super) fn decrypt(&mut self, algorithm: AnyRef<'_>, ciphertext: &[u8]) -> Result<SecretSlice<u8>, Error> {
        let is_der = |plaintext: &SecretSlice<u8>| AnyRef::from_der(plaintext.expose_secret()).is_ok();
        let plaintext = match typed(algorithm)? {
            (PBES2, _) => {
                let scheme = EncryptionScheme::from_der(&algorithm.to_der()?).map_err(|_| Error::Unsupported)?;
                let derivation =
                    scheme.pbes2().and_then(|parameters| parameters.kdf.pbkdf2()).ok_or(Error::Unsupported)?;
                self.spend(derivation.iteration_count)?;
                match scheme.decrypt(self.password, ciphertext) {
                    Err(pkcs8::pkcs5::Error::UnsupportedAlgorithm { .. }) => return Err(Error::Unsupported),
                    decrypted => decrypted.ok().map(SecretSlice::from).filter(is_der),
                }
            }
            (scheme @ (SHA1_AND_TRIPLE_DES | SHA1_AND_40_BIT_RC2), parameters) => {
                let [salt, iterations] = fields(parameters)?;
                let iterations = iterations.decode_as()?;
                self.spend(iterations)?;
                let decrypt = |password: &Vec<u8>| {
                    Derivation { password, salt: salt.value(), iterations }.decrypt(scheme, ciphertext)
                };
                self.legacy_passwords().iter().filter_map(decrypt).find(is_der)
            }
            _ => return Err(Error::Unsupported),
        };
        plaintext.ok_or(Error::WrongPassword)
    }

    fn spend(&mut self, iterations: u32) -> Result<(), Error> {
        self.iterations_left = self.iterations_left.checked_sub(iterations).ok_or(Error::TooCostly)?;
        Ok(())
    }

    /// The password in UTF-16 with a final zero. Tools differ on whether an empty one has that zero.
    fn legacy_passwords(&self) -> Vec<Vec<u8>> {
        let encoded = self.password.encode_utf16().chain([0]).flat_map(u16::to_be_bytes).collect();
        if self.password.is_empty() { vec![encoded, Vec::new()] } else { vec![encoded] }
    }
}

/// The key derivation of RFC 7292, appendix B.2, with SHA-1.
struct Derivation<'a> {
    password: &'a [u8],
    salt: &'a [u8],
    iterations: u32,
}

impl Derivation<'_> {
    const BLOCK: usize = 64;
    const FOR_KEY: u8 = 1;
    const FOR_IV: u8 = 2;

    fn decrypt(&self, scheme: ObjectIdentifier, ciphertext: &[u8]) -> Option<SecretSlice<u8>> {
        let iv = self.derive(Self::FOR_IV, 8);
        if scheme == SHA1_AND_TRIPLE_DES {
            decrypt_cbc(des::TdesEde3::new_from_slice(&self.derive(Self::FOR_KEY, 24)).ok()?, &iv, ciphertext)
        } else {
            decrypt_cbc(rc2::Rc2::new_from_slice(&self.derive(Self::FOR_KEY, 5)).ok()?, &iv, ciphertext)
        }
    }

    fn derive(&self, purpose: u8, length: usize) -> Vec<u8> {
        let fill = |bytes: &[u8]| -> Vec<u8> {
            bytes.iter().copied().cycle().take(bytes.len().next_multiple_of(Self::BLOCK)).collect()
        };
        let mut input = [fill(self.salt), fill(self.password)].concat();
        let mut output = Vec::new();
        while output.len() < length {
            let mut hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&[purpose; Self::BLOCK], &input[..]].concat());
            for _ in 1..self.iterations {
                hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, hash.as_ref());
            }
            output.extend(hash.as_ref());
            // Each block, as a big-endian number, grows by one plus the hash repeated to a block's length.
            for block in input.chunks_mut(Self::BLOCK) {
                let mut carry = 1;
                for (position, byte) in block.iter_mut().enumerate().rev() {
                    let sum = u16::from(*byte) + u16::from(hash.as_ref()[position % SHA1_OUTPUT_LEN]) + carry;
                    *byte = sum as u8;
                    carry = sum >> 8;
                }
            }
        }
        output.truncate(length);
        output
    }
}

fn decrypt_cbc(cipher: impl BlockCipherDecrypt, iv: &[u8], ciphertext: &[u8]) -> Option<SecretSlice<u8>> {
    let mut buffer = ciphertext.to_vec();
    let length = cbc::Decryptor::inner_iv_slice_init(cipher, iv).ok()?.decrypt_padded::<Pkcs7>(&mut buffer).ok()?.len();
    buffer.truncate(length);
    Some(buffer.into())
}
