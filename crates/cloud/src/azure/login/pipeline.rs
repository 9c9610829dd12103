//! The ID token of a job in GitHub Actions or Azure Pipelines, which Entra takes from a federated application.

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Request, StatusCode};
use kreach_net::http::HttpClient;
use kreach_net::{Failure, FailureKind};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::Variables;
use crate::azure::error::is_transient;
use crate::azure::request::{built, secret_header, send_with_retries};

const ENTRA_AUDIENCE: &str = "api://AzureADTokenExchange";

pub(super) struct Pipeline {
    url: String,
    request_token: SecretString,
    /// Only Azure Pipelines has one.
    service_connection: Option<String>,
}

impl Pipeline {
    pub(super) fn from_variables(variables: Variables) -> Option<Self> {
        let url =
            variables.first(&["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL", "SYSTEM_OIDCREQUESTURI"])?;
        let token =
            variables.first(&["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "SYSTEM_ACCESSTOKEN"])?;
        let service_connection = variables.first(&[
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
            "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
        ]);
        Some(Self { url, request_token: token.into(), service_connection })
    }

    pub(super) async fn token(&self, http: &HttpClient) -> Result<SecretString, Failure> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(alias = "oidcToken")]
            value: SecretString,
        }
        let reply = send_with_retries(http, self.request()?).await?;
        let token = serde_json::from_slice::<Reply>(reply.body()).ok().filter(|_| reply.status().is_success());
        token.map(|reply| reply.value).ok_or_else(|| self.refusal(reply.status()))
    }

    fn request(&self) -> Result<Request<Bytes>, Failure> {
        let request = match &self.service_connection {
            Some(connection) => {
                Request::post(self.url_with(&[("api-version", "7.1"), ("serviceConnectionId", connection)])?)
                    .header(CONTENT_TYPE, "application/json")
                    .header(CONTENT_LENGTH, 0)
            }
            None => Request::get(self.url_with(&[("audience", ENTRA_AUDIENCE)])?),
        };
        let authorization = secret_header(&format!("Bearer {}", self.request_token.expose_secret()))?;
        built(request.header(ACCEPT, "application/json").header(AUTHORIZATION, authorization).body(Bytes::new()))
    }

    /// A parameter that the URL already has is left as it is.
    fn url_with(&self, defaults: &[(&str, &str)]) -> Result<String, Failure> {
        let mut url = Url::parse(&self.url).map_err(|error| {
            Failure::invalid(format!("the URL for this job's ID token is not valid: {error}"))
                .with_hint("check ARM_OIDC_REQUEST_URL")
        })?;
        for (name, value) in defaults {
            if !url.query_pairs().any(|(given, _)| given == *name) {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        Ok(url.into())
    }

    /// Quotes nothing of the reply, which could hold either token.
    fn refusal(&self, status: StatusCode) -> Failure {
        let (kind, hint) = match &self.service_connection {
            _ if is_transient(status) => (FailureKind::Unreachable, "try again shortly"),
            Some(_) => {
                (FailureKind::Denied, "check SYSTEM_ACCESSTOKEN, and that the pipeline may use the service connection")
            }
            None => (
                FailureKind::Denied,
                "GitHub Actions needs `permissions: id-token: write`, and Azure Pipelines needs \
                 ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            ),
        };
        Failure::new(kind, format!("the CI system gave no ID token for Azure: it answered {status}")).with_hint(hint)
    }
}
