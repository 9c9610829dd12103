//! The system's own judge of certificates.
//!
//! Windows fetches a root only when a chain needs it, and macOS keeps trust settings apart from its roots. So on those
//! a list of certificates would be wrong.

use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;

/// `None` where the roots are a list of files, or where `SSL_CERT_FILE` or `SSL_CERT_DIR` replaces them with one.
pub fn verifier(provider: Arc<CryptoProvider>) -> Option<Arc<dyn ServerCertVerifier>> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set("SSL_CERT_FILE") || is_set("SSL_CERT_DIR") { None } else { native(provider) }
}

#[cfg(any(windows, target_os = "macos"))]
fn native(provider: Arc<CryptoProvider>) -> Option<Arc<dyn ServerCertVerifier>> {
    Some(Arc::new(rustls_platform_verifier::Verifier::new(provider).ok()?))
}

#[cfg(not(any(windows, target_os = "macos")))]
fn native(_: Arc<CryptoProvider>) -> Option<Arc<dyn ServerCertVerifier>> {
    None
}
