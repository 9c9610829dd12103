//! Bounds what a PKCS#8 key may ask of scrypt. The SSH library bounds the other ways to derive a key from a passphrase.

use base64::prelude::*;
use pkcs8::EncryptedPrivateKeyInfoRef;

/// scrypt's time grows with this product of its parameters, and its memory never exceeds it by much.
const MOST_BYTES: u128 = 1 << 30;

/// `pem` is a key as [`repair`](super::key_text::repair) returns it.
pub(crate) fn is_too_costly(pem: &str) -> bool {
    scrypt_bytes(pem).is_some_and(|bytes| bytes > MOST_BYTES)
}

fn scrypt_bytes(pem: &str) -> Option<u128> {
    let body: String = pem.lines().filter(|line| !line.starts_with("-----")).collect();
    let der = BASE64_STANDARD.decode(body).ok()?;
    let key = EncryptedPrivateKeyInfoRef::try_from(&der[..]).ok()?;
    let scrypt = key.encryption_algorithm.pbes2()?.kdf.scrypt()?;
    Some(128 * u128::from(scrypt.cost_parameter) * u128::from(scrypt.block_size) * u128::from(scrypt.parallelization))
}
