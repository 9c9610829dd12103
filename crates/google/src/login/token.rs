//! An access token, and the requests that get one.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Builder;
use http::{HeaderValue, Request};
use jiff::Timestamp;
use kreach_cloud::retry::send_with_retries;
use kreach_net::Failure;
use kreach_net::http::HttpClient;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use crate::error::Purpose;

/// Without the second, GKE knows a service account by its number, and bindings to its email do not match.
pub(super) const SCOPES: [&str; 2] =
    ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"];
pub(super) const USUAL_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const LONGEST_LIFE: Duration = Duration::from_hours(24);

#[derive(Debug, Clone)]
pub struct Token {
    pub secret: SecretString,
    /// Unknown for one that was given.
    pub expires: Option<SystemTime>,
    /// Whose it is, if the login tells.
    pub(super) email: Option<String>,
}

impl Token {
    pub(super) fn given(text: &str) -> Self {
        Self { secret: text.trim().into(), expires: None, email: None }
    }

    pub(crate) fn bearer(&self) -> Result<HeaderValue, Failure> {
        let header = HeaderValue::from_str(&format!("Bearer {}", self.secret.expose_secret()));
        let mut header = header.map_err(|_| Failure::invalid("the Google access token holds a control character"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    pub(crate) fn authorize(&self, request: Builder) -> Result<Builder, Failure> {
        Ok(request.header(AUTHORIZATION, self.bearer()?))
    }

    /// Sends a request whose reply is an OAuth token. `needs` completes "the caller needs …".
    pub(super) async fn granted(http: &HttpClient, request: Request<Bytes>, needs: &str) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: SecretString,
            expires_in: Option<u64>,
        }
        let purpose = Purpose { action: "log in to Google Cloud".to_owned(), needs };
        let grant: Grant = purpose.read(&send_with_retries(http, request).await?)?;
        let life = grant.expires_in.map(|seconds| Duration::from_secs(seconds).min(LONGEST_LIFE));
        Ok(Self { secret: grant.access_token, expires: life.map(|life| SystemTime::now() + life), email: None })
    }

    /// `url` ends in `EMAIL:generateAccessToken`, and `delegates` are the accounts in between.
    pub(super) async fn impersonate(
        &self,
        http: &HttpClient,
        url: &str,
        delegates: &[String],
    ) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Generated {
            access_token: SecretString,
            expire_time: Timestamp,
        }
        let email = account_in(url);
        let body = json!({ "scope": SCOPES, "delegates": delegates, "lifetime": "3600s" }).to_string();
        let request = self.authorize(Request::post(url))?.header(CONTENT_TYPE, "application/json");
        let purpose = Purpose {
            action: format!("act as {}", email.as_deref().unwrap_or("the service account")),
            needs: "roles/iam.serviceAccountTokenCreator on that service account",
        };
        let made: Generated = purpose.read(&send_with_retries(http, built(request.body(body.into()))?).await?)?;
        Ok(Self { secret: made.access_token, expires: Some(made.expire_time.into()), email })
    }
}

pub(super) fn account_in(impersonation_url: &str) -> Option<String> {
    let (account, _) = impersonation_url.rsplit('/').next()?.split_once(':')?;
    Some(account.replace("%40", "@"))
}

pub(super) fn form(request: Builder, fields: &[(&str, &str)]) -> Result<Request<Bytes>, Failure> {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    built(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body.into()))
}

/// Errors say nothing of the request, whose URL may hold a token.
pub(crate) fn built(request: http::Result<Request<Bytes>>) -> Result<Request<Bytes>, Failure> {
    request.map_err(|error| Failure::invalid(format!("cannot build a request to Google Cloud: {error}")))
}
