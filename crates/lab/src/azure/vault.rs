//! One key vault: its secrets, and one RSA key named `stack`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aws_lc_rs::rsa::{
    KeySize, OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey, OaepPublicEncryptingKey, PrivateDecryptingKey,
};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{Entra, TENANT, error, query, segments, with_headers};
use crate::serve::{self, Request, Response, Server, header};
use crate::{Lab, lock};

pub struct Vault {
    state: Arc<Mutex<State>>,
    server: Server,
}

#[derive(Default)]
struct State {
    secrets: HashMap<String, String>,
    key: Option<PrivateDecryptingKey>,
    reads: usize,
}

impl Vault {
    pub(super) fn start(lab: &Lab, entra: Arc<Entra>) -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let served = state.clone();
        let server = Server::public(lab, move |request| std::future::ready(lock(&served).answer(&entra, &request)))?;
        Ok(Self { state, server })
    }

    pub fn host(&self) -> String {
        self.server.address.to_string()
    }

    pub fn url(&self) -> String {
        self.server.https_url()
    }

    /// Returns the secret's URL.
    pub fn set_secret(&self, name: &str, value: &str) -> String {
        lock(&self.state).secrets.insert(name.into(), value.into());
        format!("{}/secrets/{name}", self.url())
    }

    /// Encrypts under the key `stack`, with RSA-OAEP-256.
    pub fn encrypt(&self, plaintext: &[u8]) -> Result<Vec<u8>> {
        let mut state = lock(&self.state);
        let private = state.key.take().map_or_else(|| PrivateDecryptingKey::generate(KeySize::Rsa2048), Ok)?;
        let public = OaepPublicEncryptingKey::new(state.key.insert(private).public_key())?;
        let mut space = vec![0; public.ciphertext_size()];
        Ok(public.encrypt(&OAEP_SHA256_MGF1SHA256, plaintext, &mut space, None)?.to_vec())
    }

    /// How many secrets were read or values decrypted.
    pub fn reads(&self) -> usize {
        lock(&self.state).reads
    }
}

impl State {
    fn answer(&mut self, entra: &Entra, request: &Request) -> Response {
        let url = format!("https://{}", header(request, "host").unwrap_or_default());
        if !entra.admits(request, &url) {
            let challenge = format!(r#"Bearer authorization="https://login.azure.test/{TENANT}", resource="{url}""#);
            let refusal = error(401, "Unauthorized", "AKV10000: Request is missing a Bearer or PoP token.");
            return with_headers(refusal, [("www-authenticate", &challenge)]);
        } else if !query(request).contains_key("api-version") {
            return error(400, "BadParameter", "api-version must be specified");
        }
        self.reads += 1;
        match (request.method().as_str(), &segments(request)[..]) {
            ("GET", ["secrets", name]) => match self.secrets.get(*name) {
                Some(value) => serve::json(200, &json!({ "value": value, "id": format!("{url}/secrets/{name}/1") })),
                None => error(404, "SecretNotFound", &format!("A secret with (name/id) {name} was not found.")),
            },
            ("POST", ["keys", "stack", "decrypt"]) => match self.decrypt(request) {
                Some(value) => serve::json(200, &json!({ "value": value, "kid": format!("{url}/keys/stack/1") })),
                None => error(400, "BadParameter", "The parameter is incorrect."),
            },
            _ => error(403, "Forbidden", "Caller is not authorized to perform action on resource."),
        }
    }

    fn decrypt(&self, request: &Request) -> Option<String> {
        let body = serde_json::from_slice::<Value>(request.body()).ok().filter(|body| body["alg"] == "RSA-OAEP-256")?;
        let ciphertext = BASE64_URL_SAFE_NO_PAD.decode(body["value"].as_str()?).ok()?;
        let key = OaepPrivateDecryptingKey::new(self.key.clone()?).ok()?;
        let mut space = vec![0; key.min_output_size()];
        Some(BASE64_URL_SAFE_NO_PAD.encode(key.decrypt(&OAEP_SHA256_MGF1SHA256, &ciphertext, &mut space, None).ok()?))
    }
}
