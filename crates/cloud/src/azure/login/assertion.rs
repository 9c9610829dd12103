//! Proves to Entra that we hold an application's certificate, with a JWT signed by its key (RFC 7523).

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PSS_SHA256, RsaKeyPair};
use base64::prelude::*;
use kreach_input::Text;
use kreach_net::Failure;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::SecretString;
use serde_json::json;

const LIFETIME_SECONDS: i64 = 600;

/// `pem` holds the certificate and its key; `audience` is the token endpoint.
pub(super) fn sign(pem: &Text, client: &str, audience: &str, with_chain: bool) -> Result<SecretString, Failure> {
    let lacks = |what: &str| {
        Failure::invalid(format!("{} holds no {what}", pem.name()))
            .with_hint("it must hold the application's certificate and its unencrypted RSA key, both in PEM")
    };
    let bytes = pem.as_str().as_bytes();
    let certificate = CertificateDer::from_pem_slice(bytes).map_err(|_| lacks("certificate"))?;
    let key = match PrivateKeyDer::from_pem_slice(bytes) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let key = key.ok_or_else(|| lacks("RSA private key"))?;

    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let mut header =
        json!({ "alg": "PS256", "typ": "JWT", "x5t#S256": encode(digest(&SHA256, &certificate).as_ref()) });
    if with_chain {
        let chain = CertificateDer::pem_slice_iter(bytes).map_while(Result::ok);
        header["x5c"] = chain.map(|certificate| BASE64_STANDARD.encode(certificate)).collect();
    }
    let now = jiff::Timestamp::now().as_second();
    let claims = json!({
        "aud": audience,
        "iss": client,
        "sub": client,
        "jti": uuid::Uuid::new_v4().to_string(),
        "nbf": now,
        "exp": now + LIFETIME_SECONDS,
    });
    let signed = [header, claims].map(|part| encode(part.to_string().as_bytes())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PSS_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(|_| lacks("key that can sign"))?;
    Ok(format!("{signed}.{}", encode(&signature)).into())
}
