//! Proves to Entra that we hold an application's certificate, with a JWT signed by its key (RFC 7523).

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::RSA_PSS_SHA256;
use base64::prelude::*;
use kreach_net::Failure;
use secrecy::SecretString;
use serde_json::json;

use super::certificate::Identity;

const LIFETIME_SECONDS: i64 = 600;

/// `audience` is the token endpoint.
pub(super) fn sign(
    identity: &Identity,
    client: &str,
    audience: &str,
    with_chain: bool,
) -> Result<SecretString, Failure> {
    let Identity { key, certificate, issuers } = identity;
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let mut header = json!({ "alg": "PS256", "typ": "JWT", "x5t#S256": encode(digest(&SHA256, certificate).as_ref()) });
    if with_chain {
        let chain = std::iter::once(certificate).chain(issuers);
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
        .map_err(|_| Failure::invalid("the key of the Azure certificate cannot sign"))?;
    Ok(format!("{signed}.{}", encode(&signature)).into())
}
