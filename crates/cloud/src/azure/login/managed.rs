//! The identity of the Azure machine or service that kreach runs on.
//!
//! It is never probed for: on other clouds something else answers at the same address.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, StatusCode};
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Direct, Failure, FailureKind};
use secrecy::{ExposeSecret, SecretString};

use super::{Token, Variables, entra};
use crate::azure::error::is_transient;
use crate::azure::request::{built, retrying, secret_header};

const INSTANCE_METADATA: &str = "http://169.254.169.254";

pub(super) struct ManagedIdentity {
    url: String,
    api_version: &'static str,
    header: (&'static str, SecretString),
    /// Picks a user-assigned identity.
    client: Option<String>,
}

impl ManagedIdentity {
    /// An endpoint of the user's own choice, which speaks as instance metadata does.
    pub(super) fn at(url: String, client: Option<String>) -> Self {
        Self { url, api_version: "2018-02-01", header: ("metadata", "true".into()), client }
    }

    pub(super) fn new(client: Option<String>, variables: Variables) -> Result<Self, Failure> {
        let variable = |name| variables.get(name);
        let has = |name| variable(name).is_some();
        // These hosts have protocols of their own. Instance metadata might answer there, for another identity.
        let other_host = match (has("IDENTITY_ENDPOINT"), has("IDENTITY_HEADER")) {
            (true, true) => has("IDENTITY_SERVER_THUMBPRINT").then_some("Service Fabric"),
            (true, false) if has("IMDS_ENDPOINT") => Some("Azure Arc"),
            _ => has("MSI_ENDPOINT").then_some("Cloud Shell and Azure Machine Learning"),
        };
        if let Some(host) = other_host {
            return Err(Failure::invalid(format!("kreach cannot use the managed identity of {host}"))
                .with_hint("run `az login --identity`, and set AZURE_TOKEN_CREDENTIALS=AzureCliCredential"));
        }
        // App Service, Functions and Container Apps have an endpoint of their own.
        if let Some((url, secret)) = variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")) {
            return Ok(Self { url, api_version: "2019-08-01", header: ("x-identity-header", secret.into()), client });
        }
        let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or_else(|| INSTANCE_METADATA.to_owned());
        let url = format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/'));
        Ok(Self::at(url, client))
    }

    pub(super) async fn token(&self, audience: &str) -> Result<Token, Failure> {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("api-version", self.api_version), ("resource", audience)])
            .extend_pairs(self.client.iter().map(|client| ("client_id", client)))
            .finish();
        let (name, value) = &self.header;
        let request =
            Request::get(format!("{}?{query}", self.url)).header(*name, secret_header(value.expose_secret())?);
        // The endpoint belongs to this machine, so no proxy applies.
        let http = HttpClient::new(Connector::new(Arc::new(Direct), Trust::System.client_config()?));
        let hint = "check that this machine has a managed identity; AZURE_CLIENT_ID picks a user-assigned one";
        let request = built(request.body(Bytes::new()))?;
        let reply = retrying(&http, request, is_busy).await.map_err(|failure| failure.with_hint(hint))?;
        entra::granted(&reply, "a managed identity", value.expose_secret(), hint).map_err(|failure| {
            if is_busy(reply.status()) { Failure { kind: FailureKind::Unreachable, ..failure } } else { failure }
        })
    }
}

/// The endpoint answers 404 or 410 while it is being updated, which can take over a minute.
fn is_busy(status: StatusCode) -> bool {
    is_transient(status) || matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}
