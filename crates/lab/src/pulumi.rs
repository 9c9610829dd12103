//! Pulumi states as its CLI writes them, and a stand-in for Pulumi Cloud.
//!
//! The CLI is on neither conda-forge nor PyPI, so these follow its source and have not met it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aws_lc_rs::aead::{AES_256_GCM, Aad, RandomizedNonceKey};
use aws_lc_rs::pbkdf2;
use base64::prelude::*;
use serde_json::{Value, json};

use crate::serve::{self, Request, Response, Server, header};
use crate::{Lab, lock};

/// What `.pulumi/meta.yaml` holds where stacks are kept by project.
pub const PROJECT_LAYOUT: &str = "version: 1\n";

type Encrypt = dyn Fn(&str) -> Result<String>;

/// A stack with a secrets provider, and the outputs added so far.
pub struct Stack {
    provider: Value,
    encrypt: Box<Encrypt>,
    outputs: Value,
}

impl Stack {
    pub fn with_passphrase(passphrase: &str) -> Result<Self> {
        let salt = fastrand::u64(..).to_be_bytes();
        let mut key = [0; 32];
        let rounds = NonZeroU32::try_from(1_000_000)?;
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, passphrase.as_bytes(), &mut key);
        let salt = format!("v1:{}:{}", BASE64_STANDARD.encode(salt), seal(&key, "pulumi")?);
        Ok(Self::new("passphrase", json!({ "salt": salt }), move |text| seal(&key, text)))
    }

    /// `wrap` encrypts the stack's own key under the one at `url`.
    pub fn with_cloud_key(url: &str, wrap: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Self> {
        let key = std::array::from_fn(|_| fastrand::u8(..));
        let state = json!({ "url": url, "encryptedkey": BASE64_STANDARD.encode(wrap(&key)?) });
        Ok(Self::new("cloud", state, move |text| seal(&key, text)))
    }

    fn new(kind: &str, state: Value, encrypt: impl Fn(&str) -> Result<String> + 'static) -> Self {
        Self { provider: json!({ "type": kind, "state": state }), encrypt: Box::new(encrypt), outputs: json!({}) }
    }

    #[must_use]
    pub fn output(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.outputs[name] = value.into();
        self
    }

    pub fn secret(self, name: &str, value: impl Into<Value>) -> Result<Self> {
        let ciphertext = (self.encrypt)(&value.into().to_string())?;
        let signature = ("4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270");
        Ok(self.output(name, json!({ signature.0: signature.1, "ciphertext": ciphertext })))
    }

    /// The file that a back end keeps.
    pub fn checkpoint(&self) -> String {
        let checkpoint = json!({ "stack": "organization/infra/prod", "latest": self.deployment() });
        format!("{:#}\n", json!({ "version": 3, "checkpoint": checkpoint }))
    }

    fn deployment(&self) -> Value {
        let root = "urn:pulumi:prod::infra::pulumi:pulumi:Stack::infra-prod";
        json!({
            "manifest": { "time": "2026-01-01T00:00:00Z", "magic": "", "version": "v3.200.0" },
            "secrets_providers": self.provider,
            "resources": [
                { "urn": "urn:pulumi:prod::infra::pulumi:providers:tls::default", "type": "pulumi:providers:tls" },
                { "urn": root, "custom": false, "type": "pulumi:pulumi:Stack", "outputs": self.outputs },
            ],
        })
    }
}

fn seal(key: &[u8; 32], text: &str) -> Result<String> {
    let mut data = text.as_bytes().to_vec();
    let nonce = RandomizedNonceKey::new(&AES_256_GCM, key)?.seal_in_place_append_tag(Aad::empty(), &mut data)?;
    Ok(format!("v1:{}:{}", BASE64_STANDARD.encode(nonce.as_ref()), BASE64_STANDARD.encode(data)))
}

/// Pulumi Cloud, with the one stack `acme/infra/prod`. It refuses every call that could change it.
pub struct PulumiCloud {
    pub token: String,
    state: Arc<Mutex<Hosted>>,
    server: Server,
}

#[derive(Default)]
struct Hosted {
    export: Value,
    plaintexts: HashMap<String, String>,
    calls: Vec<String>,
}

impl PulumiCloud {
    pub fn start(lab: &Lab) -> Result<Self> {
        let token = format!("pul-{}", uuid::Uuid::new_v4().simple());
        let state = Arc::<Mutex<Hosted>>::default();
        let expected = format!("token {token}");
        let served = state.clone();
        let server = Server::public(lab, move |request| std::future::ready(lock(&served).answer(&request, &expected)))?;
        Ok(Self { token, state, server })
    }

    pub fn url(&self) -> String {
        self.server.https_url()
    }

    /// A stack whose secrets the service encrypts.
    pub fn new_stack(&self) -> Stack {
        let hosted = self.state.clone();
        Stack::new(
            "service",
            json!({ "url": self.url(), "owner": "acme", "project": "infra", "stack": "prod" }),
            move |text| {
                let ciphertext = BASE64_STANDARD.encode(uuid::Uuid::new_v4());
                lock(&hosted).plaintexts.insert(ciphertext.clone(), BASE64_STANDARD.encode(text));
                Ok(ciphertext)
            },
        )
    }

    pub fn host(&self, stack: &Stack) {
        lock(&self.state).export = json!({ "version": 3, "deployment": stack.deployment() });
    }

    /// The last word of each URL that was asked for, such as `export`.
    pub fn calls(&self) -> Vec<String> {
        lock(&self.state).calls.clone()
    }
}

impl Hosted {
    fn answer(&mut self, request: &Request, authorization: &str) -> Response {
        let error = |status, message| serve::json(status, &json!({ "code": status, "message": message }));
        let (stack, verb) = request.uri().path().rsplit_once('/').unwrap_or_default();
        self.calls.push(verb.to_owned());
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let plaintext = body["ciphertext"].as_str().and_then(|ciphertext| self.plaintexts.get(ciphertext));
        let names_version =
            header(request, "accept").is_some_and(|accept| accept.starts_with("application/vnd.pulumi+"));
        match (request.method().as_str(), verb, plaintext) {
            _ if header(request, "authorization") != Some(authorization) => error(401, "Unauthorized"),
            _ if stack != "/api/stacks/acme/infra/prod" => error(404, "Not Found: Stack not found"),
            ("GET", "export", _) if names_version => serve::json(200, &self.export),
            ("POST", "decrypt", Some(plaintext)) => serve::json(200, &json!({ "plaintext": plaintext })),
            _ => error(400, "Bad Request"),
        }
    }
}
