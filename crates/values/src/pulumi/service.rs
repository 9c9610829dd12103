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
use kreach_net::http::{HttpClient, HttpError};
use kreach_net::{Backoff, Failure, FailureKind};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Error;
use super::logins::{Account, ENCRYPTED, Logins};
use super::workspace::{Address, PULUMI_CLOUD};

const ATTEMPTS: u32 = 3;
const EXPIRED: &str = "a login that has expired";

/// One stack in the service. The token goes only to the back end that the user chose, never to one that a state names.
#[derive(Clone)]
pub(super) struct Service {
    http: HttpClient,
    stack: String,
    url: String,
    token: SecretString,
    /// The token came from a login that the CLI can renew.
    renewable: bool,
    /// The user told the CLI not to verify this server's certificate, which kreach always does.
    insecure: bool,
    plaintexts: Arc<Mutex<HashMap<String, SecretSlice<u8>>>>,
}

impl Service {
    pub(super) fn new(address: &Address, backend: &str, http: HttpClient) -> Result<Self, Error> {
        let base = api_url(backend)?;
        let project = address.project.as_deref().ok_or_else(|| address.lacks_project())?;
        let account = account(backend, &base)?;
        let token = match account.access_token.filter(|token| !token.expose_secret().is_empty()) {
            Some(token) => token,
            None if account.refresh_token.is_some() => return Err(Error::NeedsCli(EXPIRED.into())),
            None => {
                return Err(Failure::denied(format!("the stack {} needs a login to {base}", address.name))
                    .with_hint("run `pulumi login` or set PULUMI_ACCESS_TOKEN; if it is kept elsewhere, give `backend`")
                    .into());
            }
        };
        let organization = address.organization.as_ref();
        let organization = organization.ok_or_else(|| Error::NeedsCli("a name without its organization".into()))?;
        let url = format!("{base}/api/stacks/{organization}/{}/{}", path_segment(project), address.stack);
        Ok(Self {
            http,
            stack: address.name.clone(),
            url,
            token,
            renewable: account.refresh_token.is_some(),
            insecure: account.insecure,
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
        let reply = self.http.fetch(request).await.map_err(|error| match error {
            HttpError::NotSent(_) if self.insecure => Error::NeedsCli("a login with --insecure".into()),
            error => Failure::from(error).on_the_way().into(),
        })?;
        let (kind, hint) = match reply.status().as_u16() {
            200 => return Ok(reply.into_body()),
            401 if self.renewable => return Err(Error::NeedsCli(EXPIRED.into())),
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

/// The back end without its user and options. The token goes to no other host than the one that the user named.
fn api_url(backend: &str) -> Result<String, Failure> {
    let url = url::Url::parse(backend).map_err(|error| {
        Failure::invalid(format!("the Pulumi back end is not a URL: {error}"))
            .with_hint("write it as `pulumi login` takes it")
    })?;
    Ok(match format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/')) {
        console if console == "https://app.pulumi.com" => PULUMI_CLOUD.to_owned(),
        named => named,
    })
}

/// `PULUMI_ACCESS_TOKEN` outranks a stored login. Pulumi files that under the URL as it was written.
fn account(backend: &str, api_url: &str) -> Result<Account, Error> {
    let stored = Logins::read().map(|logins| {
        let keys = [backend.strip_suffix('/').unwrap_or(backend), api_url];
        logins.map(|logins| keys.into_iter().find_map(|url| logins.account(url)).unwrap_or_default())
    });
    let Some(token) = variable("PULUMI_ACCESS_TOKEN") else {
        return stored?.ok_or_else(|| Error::NeedsCli(ENCRYPTED.into()));
    };
    let insecure = stored.ok().flatten().is_some_and(|account| account.insecure);
    Ok(Account { access_token: Some(token.into()), refresh_token: None, insecure })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_token_goes_to_the_host_that_was_named() {
        for (backend, expected) in [
            ("https://pulumi.example/at@other.example/", "https://pulumi.example/at@other.example"),
            ("https://ops:hunter2@pulumi.example:8443?a=b", "https://pulumi.example:8443"),
            ("https://app.pulumi.com/", "https://api.pulumi.com"),
        ] {
            assert_eq!(super::api_url(backend).unwrap(), expected);
        }
    }
}
