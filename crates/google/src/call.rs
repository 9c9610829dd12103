//! Calls Google's services with the caller's token. Each call only reads, or may be repeated without harm.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode};
use kreach_cloud::retry::send_with_retries;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{CallError, Purpose};
use crate::login::built;
use crate::{Google, Token};

/// These bill the project of the resource, and with another's name in the request they blame that for their errors.
const WITHOUT_QUOTA_PROJECT: [&str; 2] = ["container", "compute"];

pub(crate) struct Call<'a> {
    pub api: &'a str,
    pub method: Method,
    pub url: String,
    pub body: Option<Value>,
}

impl<'a> Call<'a> {
    pub(crate) fn get(api: &'a str, url: String) -> Self {
        Self { api, method: Method::GET, url, body: None }
    }

    pub(crate) fn with(self, method: Method, body: Value) -> Self {
        Self { method, body: Some(body), ..self }
    }
}

impl Google {
    /// If the token is refused, the call is made once more with a new one.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        purpose: &Purpose<'_>,
        call: Call<'_>,
    ) -> Result<T, CallError> {
        self.open_ahead(&call.url);
        let send = async |token: &Token| {
            let request = Request::builder().method(&call.method).uri(&call.url);
            let mut request = token.authorize(request)?;
            if let Some(project) = self.login.quota_project().filter(|_| !WITHOUT_QUOTA_PROJECT.contains(&call.api)) {
                request = request.header("x-goog-user-project", project);
            }
            let request = match &call.body {
                Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string().into()),
                None => request.body(Bytes::new()),
            };
            send_with_retries(&self.http, built(request)?).await
        };
        let token = self.token().await?;
        let mut reply = send(&token).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            self.login.forget(Some(&token)).await;
            reply = send(&self.token().await?).await?;
        }
        tracing::debug!(status = %reply.status(), "Google call to {}", purpose.action);
        purpose.read(&reply).map_err(|mut error: CallError| {
            if reply.status() == StatusCode::UNAUTHORIZED {
                error.failure.hint = Some(self.login.renewal_hint());
            }
            error
        })
    }
}
