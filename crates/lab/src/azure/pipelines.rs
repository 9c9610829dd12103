//! The endpoints at which a job of GitHub Actions or Azure Pipelines gets an ID token.

use serde_json::json;

use super::{query, random};
use crate::serve::{self, Request, Response, header};

pub struct Pipelines {
    /// What a job shows to get an ID token.
    pub request_token: String,
    github_token: String,
    azure_token: String,
}

impl Default for Pipelines {
    fn default() -> Self {
        Self { request_token: random(), github_token: random(), azure_token: random() }
    }
}

impl Pipelines {
    /// Like the real one, it already has a query.
    pub const GITHUB_PATH: &str = "/github/idtoken?api-version=2.0";
    pub const AZURE_PATH: &str = "/pipelines/oidctoken";
    pub const SERVICE_CONNECTION: &str = "5e4c0000-0000-4000-8000-000000000004";

    /// Which system made this token for Entra, if either did.
    pub(super) fn issuer(&self, token: &str) -> Option<&'static str> {
        let issuers = [(&self.github_token, "GitHub Actions"), (&self.azure_token, "Azure Pipelines")];
        issuers.into_iter().find(|(issued, _)| *issued == token).map(|(_, issuer)| issuer)
    }

    pub(super) fn answer(&self, request: &Request) -> Option<Response> {
        let query = query(request);
        let has = |name: &str, value: &str| query.get(name).is_some_and(|given| given == value);
        let body = match (request.method().as_str(), request.uri().path()) {
            ("GET", "/github/idtoken") if has("api-version", "2.0") => {
                // A token for another audience is made too, and is of no use at Entra.
                let is_for_entra = has("audience", "api://AzureADTokenExchange");
                json!({ "value": if is_for_entra { self.github_token.clone() } else { random() } })
            }
            ("POST", Self::AZURE_PATH) if header(request, "content-length").is_none() => {
                return Some(serve::reply(411, "text/html", "Length Required"));
            }
            ("POST", Self::AZURE_PATH)
                if has("api-version", "7.1") && has("serviceConnectionId", Self::SERVICE_CONNECTION) =>
            {
                json!({ "oidcToken": self.azure_token })
            }
            (_, "/github/idtoken" | Self::AZURE_PATH) => return Some(serve::reply(400, "text/plain", "Bad Request")),
            _ => return None,
        };
        let is_job = header(request, "authorization") == Some(&format!("Bearer {}", self.request_token));
        Some(if is_job { serve::json(200, &body) } else { serve::reply(401, "text/plain", "Unauthorized") })
    }
}
