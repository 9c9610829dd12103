//! An application's login at Entra: OAuth's client-credentials grant.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use http::Response;
use jiff::{SignedDuration, Timestamp};
use kreach_input::Text;
use kreach_net::http::HttpClient;
use kreach_net::{Failure, FailureKind};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use super::certificate::Certificate;
use super::pipeline::Pipeline;
use super::{Token, Variables, assertion};
use crate::azure::error::Refusal;
use crate::azure::request::{CallContext, form, send_with_retries};
use crate::path_segment;

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) struct Application {
    pub tenant: String,
    pub client: String,
    pub proof: ClientCredential,
    /// For an application that trusts a certificate by its subject and issuer, and so has no copy of it.
    sends_chain: bool,
}

pub(super) enum ClientCredential {
    Secret(SecretString),
    Certificate(Certificate),
    /// Read at each login, because the kubelet replaces it.
    TokenFile(PathBuf),
    Token(SecretString),
    /// Asked at each login, because its tokens last only minutes.
    Pipeline(Pipeline),
}

/// Which proofs of an application count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AcceptedCredentials {
    Any,
    Federated,
}

impl Application {
    pub(super) fn new(tenant: String, client: String, proof: ClientCredential, variables: Variables) -> Self {
        Self { tenant, client, proof, sends_chain: variables.is_on("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN") }
    }

    pub(super) async fn token(&self, http: &HttpClient, authority: &str, audience: &str) -> Result<Token, Failure> {
        let url = format!("{authority}/{}/oauth2/v2.0/token", path_segment(&self.tenant));
        let proof = match &self.proof {
            ClientCredential::Secret(proof) | ClientCredential::Token(proof) => proof.clone(),
            ClientCredential::Certificate(certificate) => {
                assertion::sign(&certificate.open()?, &self.client, &url, self.sends_chain)?
            }
            ClientCredential::TokenFile(path) => read(path)?.into(),
            ClientCredential::Pipeline(pipeline) => pipeline.token(http).await?,
        };
        let scope = format!("{audience}/.default");
        let proof = proof.expose_secret();
        let mut fields = vec![("grant_type", "client_credentials"), ("client_id", &self.client), ("scope", &scope)];
        match self.proof {
            ClientCredential::Secret(_) => fields.push(("client_secret", proof)),
            _ => fields.extend([("client_assertion_type", ASSERTION_TYPE), ("client_assertion", proof)]),
        }
        let reply = send_with_retries(http, form(&url, &fields)?).await?;
        let who = format!("the application {}", self.client);
        granted(&reply, &who, proof, "check its tenant and client ids, and that its credential has not expired")
    }
}

/// The one value that a file holds.
pub(super) fn read(path: &Path) -> Result<String, Failure> {
    let text = Text::read(path).map_err(|error| {
        Failure::invalid(format!("cannot read the Azure credential: {error}"))
            .with_hint("check the variable that names it")
    })?;
    Ok(text.as_str().trim().to_owned())
}

/// Reads a token endpoint's reply to `who`, who sent `proof`.
pub(super) fn granted(reply: &Response<Bytes>, who: &str, proof: &str, hint: &str) -> Result<Token, Failure> {
    /// Entra gives `expires_in` as a number, and managed identity `expires_on` as a string.
    #[derive(Deserialize)]
    struct TokenReply {
        access_token: SecretString,
        #[serde(default)]
        expires_in: Value,
        #[serde(default)]
        expires_on: Value,
    }
    let purpose = CallContext { action: format!("log in to Azure as {who}"), role: "" };
    if !reply.status().is_success() {
        let failure = Refusal::read(reply, &[proof]).explain(&purpose.action, purpose.role);
        return Err(match failure.kind {
            FailureKind::Unreachable => failure,
            _ => Failure::denied(failure.message).with_hint(hint),
        });
    }
    let grant: TokenReply = purpose.json(reply)?;
    let seconds = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let expires = match seconds(&grant.expires_on) {
        Some(at) => Timestamp::from_second(at).ok(),
        None => seconds(&grant.expires_in)
            .and_then(|left| Timestamp::now().checked_add(SignedDuration::from_secs(left)).ok()),
    };
    let expires = expires.ok_or_else(|| Failure::invalid(format!("the Azure token for {who} came with no expiry")))?;
    Ok(Token { secret: grant.access_token, expires, subscription: None })
}
