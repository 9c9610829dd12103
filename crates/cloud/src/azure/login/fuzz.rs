//! Fuzzes certificate files.

/// Any file is read or refused, within the limit on key derivation.
pub fn pkcs12(data: &[u8]) {
    let _ = super::pkcs12::read(data, "hunter2");
}
