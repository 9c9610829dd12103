//! Pulumi Cloud, hosted by Pulumi or by the user: exports a stack, and decrypts what the service encrypted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use kreach_cloud::path_segment;
use kreach_cloud::variable;
use kreach_net::http::HttpClient;
use kreach_net::{Backoff, Failure, FailureKind};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Error;
use super::workspace::{Account, Address, Credentials};

const ATTEMPTS: u32 = 3;

/// One stack in the service. The token goes only to the back end that the user chose, never to one that a state names.
#[derive(Clone)]
pub(super) struct Service {
    http: HttpClient,
    stack: String,
    url: String,
    token: SecretString,
    /// The token came from a login that the CLI can renew.
    renewable: bool,
    plaintexts: Arc<Mutex<HashMap<String, SecretSlice<u8>>>>,
}

impl Service {
    pub(super) fn new(address: &Address, http: HttpClient) -> Result<Self, Error> {
        let base = match address.backend_shown().trim_end_matches('/') {
            "https://app.pulumi.com" => "https://api.pulumi.com".to_owned(),
            // The token goes to no other host than the one that the user named.
            named => named.to_owned(),
        };
        let project = address.project.as_deref().ok_or_else(|| address.lacks_project())?;
        let organization = address.organization.as_ref();
        let organization = organization.ok_or_else(|| Error::NeedsCli("a name without its organization".into()))?;
        let account = match variable("PULUMI_ACCESS_TOKEN") {
            Some(token) => Some(Account { access_token: Some(token.into()), refresh_token: None }),
            None => Credentials::read()?.account(&base),
        };
        let Some(Account { access_token: Some(token), refresh_token }) = account else {
            return Err(Failure::denied(format!("the stack {} needs a login to {base}", address.name))
                .with_hint("run `pulumi login` or set PULUMI_ACCESS_TOKEN; if it is kept elsewhere, give `backend`")
                .into());
        };
        let url = format!("{base}/api/stacks/{organization}/{}/{}", path_segment(project), address.stack);
        Ok(Self {
            http,
            stack: address.name.clone(),
            url,
            token,
            renewable: refresh_token.is_some(),
            plaintexts: Arc::default(),
        })
    }

    pub(super) async fn export(&self) -> Result<Bytes, Error> {
        self.call(Method::GET, "export", Bytes::new()).await
    }

    pub(super) async fn decrypt(&self, ciphertext: &str) -> Result<SecretSlice<u8>, Error> {
        let mut known = self.plaintexts.lock().await;
        if let Some(plaintext) = known.get(ciphertext) {
            return Ok(plaintext.clone());
        }
        let reply = self.call(Method::POST, "decrypt", json!({ "ciphertext": ciphertext }).to_string().into()).await?;
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let plaintext = reply["plaintext"].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let unexpected = || Failure::invalid(format!("Pulumi Cloud gave no plaintext for the stack {}", self.stack));
        Ok(known.entry(ciphertext.to_owned()).or_insert(plaintext.ok_or_else(unexpected)?.into()).clone())
    }

    async fn call(&self, method: Method, verb: &str, body: Bytes) -> Result<Bytes, Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{verb}", self.url))
            .header(AUTHORIZATION, format!("token {}", self.token.expose_secret()))
            .header(ACCEPT, "application/vnd.pulumi+8")
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .map_err(|_| Failure::invalid("the Pulumi back end's URL or access token is not valid"))?;
        let mut backoff = Backoff::new(Duration::from_millis(300), Duration::from_secs(2));
        for _ in 1..ATTEMPTS {
            match self.attempt(verb, request.clone()).await {
                Err(Error::Failed(failure)) if failure.kind == FailureKind::Unreachable => backoff.wait().await,
                outcome => return outcome,
            }
        }
        self.attempt(verb, request).await
    }

    async fn attempt(&self, verb: &str, request: Request<Bytes>) -> Result<Bytes, Error> {
        let reply = self.http.fetch(request).await.map_err(|error| Failure::from(error).on_the_way())?;
        let (kind, hint) = match reply.status().as_u16() {
            200 => return Ok(reply.into_body()),
            401 if self.renewable => return Err(Error::NeedsCli("a login that has expired".into())),
            401 => (FailureKind::Denied, "run `pulumi login`, or set PULUMI_ACCESS_TOKEN to a current token"),
            403 => (FailureKind::Denied, "the caller needs read access to the stack"),
            404 => (FailureKind::Missing, "check its name with `pulumi stack ls --all`, and that you may read it"),
            429 | 500.. => (FailureKind::Unreachable, "try again shortly"),
            _ => (FailureKind::Invalid, "check the back end's URL"),
        };
        let message = format!("cannot {verb} the stack {}: Pulumi Cloud answered {}", self.stack, reply.status());
        Err(Failure::new(kind, message).with_hint(hint).into())
    }
}
