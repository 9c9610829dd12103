//! Google's token services: refresh tokens, service accounts' keys, federation and impersonation.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Result;
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde_json::{Value, json};

use super::call::{Call, denied, invalid, ok};
use super::{PROJECT, random};
use crate::lock;
use crate::serve::{self, Request, Response, header};

pub const USER: &str = "teammate@lab.test";
pub const ROBOT: &str = "robot@acme.iam.gserviceaccount.com";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const CLIENT: [&str; 2] = ["lab.apps.googleusercontent.com", "lab-client-secret"];
const POOL: &str = "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/lab";
const CLOUD_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const IAM_SCOPE: &str = "https://www.googleapis.com/auth/iam";
const EMAIL_SCOPE: &str = "https://www.googleapis.com/auth/userinfo.email";

pub struct OAuth {
    pub refresh_token: String,
    /// What the workload identity pool trusts.
    pub subject_token: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tokens: HashMap<String, Issued>,
    robot_key: Vec<u8>,
    short_life: Option<i64>,
}

struct Issued {
    email: String,
    shows_email: bool,
    expires: Timestamp,
}

impl Default for OAuth {
    fn default() -> Self {
        Self { refresh_token: format!("1//{}", random()), subject_token: random(), state: Mutex::default() }
    }
}

impl OAuth {
    /// What `gcloud auth application-default login` writes.
    pub fn user_credentials(&self) -> Value {
        let [id, secret] = CLIENT;
        json!({ "type": "authorized_user", "client_id": id, "client_secret": secret, "refresh_token": self.refresh_token })
    }

    /// It replaces any earlier one.
    pub fn new_robot_key(&self) -> Result<Value> {
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        lock(&self.state).robot_key = key.public_key_raw().to_vec();
        Ok(json!({
            "type": "service_account", "project_id": PROJECT, "client_email": ROBOT, "client_id": "1",
            "private_key_id": random(), "private_key": key.serialize_pem(), "token_uri": TOKEN_URL,
        }))
    }

    pub fn federation(&self, credential_source: &Value) -> Value {
        json!({
            "type": "external_account", "audience": POOL, "token_url": "https://sts.googleapis.com/v1/token",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "credential_source": credential_source,
        })
    }

    pub fn tokens(&self) -> Vec<String> {
        lock(&self.state).tokens.keys().cloned().collect()
    }

    pub fn set_lifetime(&self, seconds: i64) {
        lock(&self.state).short_life = Some(seconds);
    }

    pub fn revoke_tokens(&self) {
        lock(&self.state).tokens.values_mut().for_each(|issued| issued.expires = Timestamp::MIN);
    }

    /// The name that GKE gives a token's holder. Without the email scope it is a number.
    pub fn username(&self, token: &str) -> Option<String> {
        let state = lock(&self.state);
        let issued = state.tokens.get(token).filter(|issued| issued.expires > Timestamp::now())?;
        Some(if issued.shows_email { issued.email.clone() } else { "104729".to_owned() })
    }

    pub fn issue(&self, email: &str) -> String {
        self.grant_to(email, EMAIL_SCOPE)["access_token"].as_str().unwrap_or_default().to_owned()
    }

    pub(super) fn caller(&self, request: &Request) -> Option<String> {
        let token = header(request, "authorization")?.strip_prefix("Bearer ")?;
        self.username(token)?;
        Some(lock(&self.state).tokens.get(token)?.email.clone())
    }

    fn grant_to(&self, email: &str, scope: &str) -> Value {
        let mut state = lock(&self.state);
        let life = state.short_life.unwrap_or(3599);
        let token = format!("ya29.{}", random());
        let expires = Timestamp::now() + SignedDuration::from_secs(life);
        state.tokens.insert(
            token.clone(),
            Issued { email: email.to_owned(), shows_email: scope.contains(EMAIL_SCOPE), expires },
        );
        json!({ "access_token": token, "expires_in": life, "token_type": "Bearer" })
    }

    pub(super) fn grant(&self, request: &Request) -> Response {
        let is_form = header(request, "content-type") == Some("application/x-www-form-urlencoded");
        let form = if is_form && request.method() == "POST" { serve::pairs(request.body()) } else { HashMap::new() };
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let granted = match (request.uri().path(), field("grant_type")) {
            ("/tokeninfo", _) => self.username(field("access_token")).map(|email| json!({ "email": email })),
            ("/v1/introspect", _) => {
                self.username(field("token")).map(|name| json!({ "active": true, "username": name }))
            }
            ("/token" | "/v1/oauthtoken", "refresh_token") => {
                let basic = format!("Basic {}", BASE64_STANDARD.encode(CLIENT.join(":")));
                let is_client = match request.uri().path() {
                    "/token" => [field("client_id"), field("client_secret")] == CLIENT,
                    _ => header(request, "authorization") == Some(&basic),
                };
                (is_client && field("refresh_token") == self.refresh_token).then(|| self.grant_to(USER, EMAIL_SCOPE))
            }
            ("/token", "urn:ietf:params:oauth:grant-type:jwt-bearer") => {
                self.scope_asserted(field("assertion")).map(|scope| self.grant_to(ROBOT, &scope))
            }
            ("/v1/token", "urn:ietf:params:oauth:grant-type:token-exchange") => {
                let is_trusted = field("audience") == POOL
                    && field("subject_token") == self.subject_token
                    && field("subject_token_type") == "urn:ietf:params:oauth:token-type:jwt"
                    && field("requested_token_type") == "urn:ietf:params:oauth:token-type:access_token"
                    && field("scope").contains(CLOUD_SCOPE);
                is_trusted.then(|| self.grant_to("principal://ci", EMAIL_SCOPE))
            }
            _ => None,
        };
        let refusal = json!({ "error": "invalid_grant", "error_description": "Token has been expired or revoked." });
        granted.map_or_else(|| serve::json(400, &refusal), |grant| ok(&grant))
    }

    fn scope_asserted(&self, assertion: &str) -> Option<String> {
        let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        let (signed, signature) = assertion.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, lock(&self.state).robot_key.clone());
        key.verify(signed.as_bytes(), &decode(signature)?).ok()?;
        let claims: Value = serde_json::from_slice(&decode(signed.split('.').nth(1)?)?).ok()?;
        let (issued, ends) = (claims["iat"].as_i64()?, claims["exp"].as_i64()?);
        let is_timely = ends - issued <= 3600 && (issued - 60..ends).contains(&Timestamp::now().as_second());
        let scope = claims["scope"].as_str().filter(|scope| scope.contains(CLOUD_SCOPE) || *scope == IAM_SCOPE)?;
        (claims["iss"] == ROBOT && claims["aud"] == TOKEN_URL && is_timely).then(|| scope.to_owned())
    }

    /// Anyone may act as any service account but `barred@…`.
    pub(super) fn impersonate(&self, call: &Call) -> Option<Response> {
        let ("POST", ["v1", "projects", "-", "serviceAccounts", last]) = (&*call.method, &call.path()[..]) else {
            return None;
        };
        if last.ends_with(":generateIdToken") {
            // gcloud asks for one too, and reads only when it ends.
            let parts = [json!({ "alg": "RS256" }), json!({ "exp": Timestamp::now().as_second() + 3600 }), json!("")];
            return Some(ok(
                &json!({ "token": parts.map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".") }),
            ));
        }
        let account = last.strip_suffix(":generateAccessToken")?;
        if account.starts_with("barred@") {
            return Some(denied("iam.serviceAccounts.getAccessToken"));
        } else if !call.body["scope"].is_array() {
            return Some(invalid("Scope required."));
        }
        let grant = self.grant_to(account, &call.body["scope"].to_string());
        let expires = Timestamp::now() + SignedDuration::from_secs(grant["expires_in"].as_i64()?);
        let expires = expires.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        Some(ok(&json!({ "accessToken": grant["access_token"], "expireTime": expires })))
    }
}
