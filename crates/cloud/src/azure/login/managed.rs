//! The identity of the Azure machine or service that kreach runs on.
//!
//! It is never probed for: on other clouds something else answers at the same address.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use kreach_net::http::{Connector, HttpClient};
use kreach_net::tls::Trust;
use kreach_net::{Direct, Failure};
use secrecy::{ExposeSecret, SecretString};

use super::source::Variables;
use super::{Token, entra};
use crate::azure::call::{built, persistently, secret_header};

const INSTANCE_METADATA: &str = "http://169.254.169.254";

pub(super) struct ManagedIdentity {
    url: String,
    api_version: &'static str,
    header: (&'static str, SecretString),
    /// Picks a user-assigned identity.
    client: Option<String>,
}

impl ManagedIdentity {
    pub(super) fn new(client: Option<String>, variable: Variables) -> Self {
        // App Service, Functions and Container Apps have an endpoint of their own.
        if let Some((url, secret)) = variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")) {
            return Self { url, api_version: "2019-08-01", header: ("x-identity-header", secret.into()), client };
        }
        let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or_else(|| INSTANCE_METADATA.to_owned());
        let url = format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/'));
        Self { url, api_version: "2018-02-01", header: ("metadata", "true".into()), client }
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
        let reply =
            persistently(&http, built(request.body(Bytes::new()))?).await.map_err(|failure| failure.with_hint(hint))?;
        entra::granted(&reply, "a managed identity", value.expose_secret(), hint)
    }
}
