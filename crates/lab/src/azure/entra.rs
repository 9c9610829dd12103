//! Entra's client-credentials grant, managed identity's two endpoints, and the tokens that they hand out.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use aws_lc_rs::signature::{self, UnparsedPublicKey};
use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::pipelines::Pipelines;
use super::{CLIENT, TENANT, pairs, query, random, segments};
use crate::lock;
use crate::serve::{self, Request, Response, header};

pub struct Entra {
    /// The application's client secret.
    pub secret: String,
    /// The one federated token that the application trusts.
    pub federated_token: String,
    /// What App Service puts in `IDENTITY_HEADER`.
    pub identity_header: String,
    /// The CI systems whose ID tokens the application trusts too.
    pub pipelines: Pipelines,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tokens: HashMap<String, Grant>,
    lifetime: i64,
    refusals: usize,
    logins: Vec<String>,
    /// The statuses of the next replies from managed identity, last first.
    updating: Vec<u16>,
    wants_chain: bool,
    /// The application's certificate and its public key, in DER.
    certificate: Option<(Vec<u8>, Vec<u8>)>,
}

struct Grant {
    principal: String,
    audience: String,
    expires: i64,
}

impl Default for Entra {
    fn default() -> Self {
        let state = Mutex::new(State { lifetime: 3600, ..State::default() });
        Self {
            secret: format!("s&e=c+{}", random()),
            federated_token: random(),
            identity_header: random(),
            pipelines: Pipelines::default(),
            state,
        }
    }
}

impl Entra {
    /// A token, and when it expires.
    pub(super) fn issue(&self, principal: &str, audience: &str) -> (String, i64) {
        let mut state = lock(&self.state);
        let token = format!("entra-{}", random());
        let expires = Timestamp::now().as_second() + state.lifetime;
        state.tokens.insert(token.clone(), Grant { principal: principal.into(), audience: audience.into(), expires });
        (token, expires)
    }

    /// Whose token this is, if it is current and meant for `audience`.
    pub(super) fn principal(&self, token: &str, audience: &str) -> Option<String> {
        let state = lock(&self.state);
        let grant = state.tokens.get(token)?;
        (grant.audience == audience && grant.expires > Timestamp::now().as_second()).then(|| grant.principal.clone())
    }

    pub(super) fn admits(&self, request: &Request, audience: &str) -> bool {
        let token = header(request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        token.and_then(|token| self.principal(token, audience)).is_some()
    }

    /// Every token ever issued.
    pub fn tokens(&self) -> Vec<String> {
        lock(&self.state).tokens.keys().cloned().collect()
    }

    pub fn issued_for(&self, audience: &str) -> usize {
        lock(&self.state).tokens.values().filter(|grant| grant.audience == audience).count()
    }

    /// What each login since the last call was made with, such as `secret` or `certificate`.
    pub fn take_logins(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.state).logins)
    }

    /// How many logins were refused.
    pub fn refusals(&self) -> usize {
        lock(&self.state).refusals
    }

    pub fn set_lifetime(&self, seconds: i64) {
        lock(&self.state).lifetime = seconds;
    }

    /// Has managed identity answer with these statuses first, as it does while it is being updated.
    pub fn update_managed_identity(&self, statuses: &[u16]) {
        lock(&self.state).updating = statuses.iter().rev().copied().collect();
    }

    /// Makes the application trust its certificate by subject and issuer, so that a client must send it.
    pub fn require_chain(&self) {
        lock(&self.state).wants_chain = true;
    }

    /// Ends the tokens issued so far, earlier than their holders were told.
    pub fn revoke(&self, audience: &str) {
        lock(&self.state)
            .tokens
            .values_mut()
            .filter(|grant| grant.audience == audience)
            .for_each(|grant| grant.expires = 0);
    }

    /// Gives the application a certificate, and returns it with its key as one PEM file.
    pub fn new_certificate(&self) -> Result<String> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
        let certificate = rcgen::CertificateParams::default().self_signed(&key)?;
        lock(&self.state).certificate = Some((certificate.der().to_vec(), key.public_key_raw().to_vec()));
        Ok(key.serialize_pem() + &certificate.pem())
    }

    pub(super) fn answer(&self, request: &Request) -> Response {
        if let Some(response) = self.pipelines.answer(request) {
            return response;
        }
        let base = format!("https://{}/{TENANT}", header(request, "host").unwrap_or_default());
        let token_url = format!("{base}/oauth2/v2.0/token");
        let granted = match (request.method().as_str(), &segments(request)[..]) {
            ("GET", [TENANT, "v2.0", ".well-known", "openid-configuration"]) => Ok(json!({
                "issuer": format!("{base}/v2.0"),
                "authorization_endpoint": format!("{base}/oauth2/v2.0/authorize"),
                "token_endpoint": token_url,
            })),
            ("POST", [TENANT, "oauth2", "v2.0", "token"]) => self.grant(&pairs(request.body()), &token_url),
            ("GET", ["metadata", "identity", "oauth2", "token"]) => {
                self.managed(request, "2018-02-01", ("metadata", "true"))
            }
            ("GET", ["msi", "token"]) => {
                self.managed(request, "2019-08-01", ("x-identity-header", &self.identity_header))
            }
            _ => Err((400, "invalid_request", "AADSTS90002: Tenant not found.")),
        };
        granted.map(|body| serve::json(200, &body)).unwrap_or_else(|(status, code, description)| {
            lock(&self.state).refusals += 1;
            let description = format!("{description}\r\nTrace ID: {}", random());
            serve::json(status, &json!({ "error": code, "error_description": description }))
        })
    }

    fn grant(&self, form: &HashMap<String, String>, token_url: &str) -> Result<Value, Refusal> {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        if field("grant_type") != "client_credentials" || field("client_id") != CLIENT {
            return Err((400, "unauthorized_client", "AADSTS700016: Application was not found in the directory."));
        }
        let audience = field("scope").strip_suffix("/.default");
        let audience = audience.ok_or((400, "invalid_scope", "AADSTS1002012: The scope must end in /.default."))?;
        let proof = if field("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer" {
            let assertion = field("client_assertion");
            let federated = (assertion == self.federated_token).then_some("federated token");
            let signed = || self.verify(assertion, token_url).map(|()| "certificate");
            let proof = federated.or_else(|| self.pipelines.issuer(assertion)).or_else(signed);
            proof.ok_or((401, "invalid_client", "AADSTS700027: Client assertion is not valid."))?
        } else if field("client_secret") == self.secret {
            "secret"
        } else {
            return Err((401, "invalid_client", "AADSTS7000215: Invalid client secret provided."));
        };
        lock(&self.state).logins.push(proof.to_owned());
        let lifetime = lock(&self.state).lifetime;
        Ok(json!({ "token_type": "Bearer", "expires_in": lifetime, "access_token": self.issue(CLIENT, audience).0 }))
    }

    /// Checks a JWT against the application's certificate.
    fn verify(&self, assertion: &str, token_url: &str) -> Option<()> {
        let (certificate, public_key) = lock(&self.state).certificate.clone()?;
        let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        let (signed, signature) = assertion.rsplit_once('.')?;
        let mut parts = signed.split('.').map(|part| serde_json::from_slice::<Value>(&decode(part)?).ok());
        let head = parts.next()??;
        let claims = parts.next()??;
        let names = |field: &str, hash| {
            head[field].as_str().and_then(decode).as_deref() == Some(digest(hash, &certificate).as_ref())
        };
        let sent = head["x5c"][0].as_str().and_then(|text| BASE64_STANDARD.decode(text.replace('\n', "")).ok());
        if lock(&self.state).wants_chain && sent.as_ref() != Some(&certificate) {
            return None;
        }
        let algorithm = match head["alg"].as_str()? {
            "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
            "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
            _ => return None,
        };
        UnparsedPublicKey::new(algorithm, public_key).verify(signed.as_bytes(), &decode(signature)?).ok()?;
        let is_ours = claims["aud"] == token_url && claims["iss"] == CLIENT && claims["sub"] == CLIENT;
        let is_fresh = claims["jti"].is_string() && claims["exp"].as_f64()? > Timestamp::now().as_second() as f64;
        // Terraform gives the thumbprint as `kid`.
        let is_named =
            names("x5t#S256", &SHA256) || ["x5t", "kid"].iter().any(|field| names(field, &SHA1_FOR_LEGACY_USE_ONLY));
        (is_named && is_ours && is_fresh).then_some(())
    }

    fn managed(&self, request: &Request, version: &str, (name, value): (&str, &str)) -> Result<Value, Refusal> {
        if let Some(status) = lock(&self.state).updating.pop() {
            return Err((status, "not_found", "The endpoint is updating."));
        }
        let query = query(request);
        let is_proper =
            header(request, name) == Some(value) && query.get("api-version").is_some_and(|given| given == version);
        let resource = query.get("resource").filter(|_| is_proper);
        let resource = resource.ok_or((400, "invalid_request", "A required header or parameter is missing."))?;
        let chosen = query.get("client_id").map(|client| format!(" {client}")).unwrap_or_default();
        lock(&self.state).logins.push(format!("managed identity{chosen}"));
        let (token, expires) = self.issue("managed-identity", resource);
        Ok(
            json!({ "token_type": "Bearer", "access_token": token, "expires_on": expires.to_string(), "resource": resource }),
        )
    }
}

/// The status, `error` and `error_description`.
type Refusal = (u16, &'static str, &'static str);
