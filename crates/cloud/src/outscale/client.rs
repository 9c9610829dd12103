//! Signs, paces, retries and pages Outscale's calls.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Request;
use http::header::CONTENT_TYPE;
use kreach_net::http::{Connector, HttpClient, HttpError};
use kreach_net::{Backoff, Dial, Failure};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{OutscaleError, Profile};
use crate::aws::Signer;

/// The pace that Outscale's own SDKs keep.
const CALLS_PER_SECOND: usize = 5;
const THROTTLED_ATTEMPTS: u32 = 8;
const FAILED_ATTEMPTS: u32 = 3;

/// One login in one region. Clones share its pace, and its refusal.
#[derive(Clone)]
pub struct Outscale {
    region: String,
    endpoint: String,
    credentials: Credentials,
    http: HttpClient,
    history: Arc<Mutex<CallHistory>>,
}

#[derive(Default)]
struct CallHistory {
    recent_calls: VecDeque<Instant>,
    /// Four refused logins in a row lock an account, so the first is final.
    refused_login: Option<OutscaleError>,
}

impl Outscale {
    pub fn new(profile: &Profile, dial: Arc<dyn Dial>) -> Result<Self, Failure> {
        let (Some(id), Some(secret)) = (&profile.access_key, &profile.secret_key) else {
            return Err(Failure::denied("no Outscale credentials were found")
                .with_hint("set OSC_ACCESS_KEY and OSC_SECRET_KEY, or write ~/.osc/config.json"));
        };
        let (region, endpoint) = profile.place()?;
        let credentials = Credentials::new(id.trim(), secret.expose_secret().trim(), None, None, "outscale");
        let http = HttpClient::new(Connector::new(dial, profile.tls()?));
        Ok(Self { region, endpoint, credentials, http, history: Arc::default() })
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub fn is_same_login(&self, other: &Self) -> bool {
        (&self.region, &self.endpoint, &self.credentials) == (&other.region, &other.endpoint, &other.credentials)
    }

    /// The list called `list` from every page of a Read call.
    pub(super) async fn read_pages<T: DeserializeOwned>(
        &self,
        action: &'static str,
        list: &str,
        filters: Value,
    ) -> Result<Vec<T>, OutscaleError> {
        let mut input = json!({ "Filters": filters, "ResultsPerPage": 1000 });
        let mut found = Vec::new();
        loop {
            let mut page = self.call(action, &input).await?;
            found.extend(list_in(action, &mut page, list)?);
            match page["NextPageToken"].as_str() {
                None | Some("") => return Ok(found),
                Some(token) => input["NextPageToken"] = token.into(),
            }
        }
    }

    pub(super) fn call<'a>(
        &'a self,
        action: &'static str,
        input: &'a Value,
    ) -> BoxFuture<'a, Result<Value, OutscaleError>> {
        Box::pin(async move {
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
            let mut attempts = 0;
            loop {
                attempts += 1;
                match self.paced(action, input).await {
                    Err(error) if attempts < attempts_allowed(action, &error) => backoff.wait().await,
                    outcome => return outcome,
                }
            }
        })
    }

    /// Sends one call at a time. Concurrent calls with bad keys would each count towards locking the account.
    async fn paced(&self, action: &'static str, input: &Value) -> Result<Value, OutscaleError> {
        let mut history = self.history.lock().await;
        if let Some(refusal) = &history.refused_login {
            return Err(refusal.clone());
        }
        if history.recent_calls.len() == CALLS_PER_SECOND
            && let Some(oldest) = history.recent_calls.pop_front()
        {
            sleep_until(oldest + Duration::from_secs(1)).await;
        }
        history.recent_calls.push_back(Instant::now());
        let outcome = self.send(action, input).await;
        history.refused_login = outcome.as_ref().err().filter(|error| error.is_refused_login()).cloned();
        outcome
    }

    async fn send(&self, action: &'static str, input: &Value) -> Result<Value, OutscaleError> {
        let request = self.signed(action, input, SystemTime::now()).map_err(HttpError::NotSent)?;
        let reply = self.http.fetch(request).await?;
        tracing::debug!(action, status = %reply.status(), "Outscale call");
        if !reply.status().is_success() {
            return Err(OutscaleError::read(action, &reply));
        }
        let object = serde_json::from_slice(reply.body()).map_err(|error| unreadable(action, &error))?;
        Ok(Value::Object(object))
    }

    fn signed(&self, action: &str, input: &Value, time: SystemTime) -> Result<Request<Bytes>, Failure> {
        let mut request = Request::post(format!("{}/{action}", self.endpoint))
            .header(CONTENT_TYPE, "application/json")
            .body(input.to_string().into())
            .map_err(|error| Failure::invalid(format!("Outscale's endpoint is not a URL: {error}")))?;
        let credentials = self.credentials.clone();
        Signer { credentials, region: &self.region, service: "oapi", time }.sign(&mut request, None)?;
        Ok(request)
    }
}

fn attempts_allowed(action: &str, error: &OutscaleError) -> u32 {
    let harmless = action.starts_with("Read") || matches!(error, OutscaleError::Http(HttpError::NotSent(_)));
    match error {
        _ if error.is_refused_login() => 1,
        _ if error.is_throttling() => THROTTLED_ATTEMPTS,
        _ if error.is_transient() && harmless => FAILED_ATTEMPTS,
        _ => 1,
    }
}

/// Outscale leaves empty lists out of its replies.
pub(super) fn list_in<T: DeserializeOwned>(
    action: &str,
    reply: &mut Value,
    list: &str,
) -> Result<Vec<T>, OutscaleError> {
    let items: Option<Vec<T>> =
        serde_json::from_value(reply[list].take()).map_err(|error| unreadable(action, &error))?;
    Ok(items.unwrap_or_default())
}

fn unreadable(action: &str, error: &serde_json::Error) -> OutscaleError {
    let failure = Failure::invalid(format!("cannot read Outscale's reply to {action}: {error}"));
    HttpError::Interrupted(failure.with_hint("check any OSC_ENDPOINT_API and proxy settings")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_as_botocore_does_for_the_service_oapi() {
        let profile = serde_json::from_str(r#"{"access_key":"AK","secret_key":"fake-secret"}"#).unwrap();
        let client = Outscale::new(&profile, Arc::new(kreach_net::Direct)).unwrap();
        let time = "2026-01-02T03:04:05Z".parse::<jiff::Timestamp>().unwrap().into();
        let request = client.signed("ReadNatServices", &json!({}), time).unwrap();
        let signature = "Signature=33694a2ee5c44aae990957b9df62b1f5cf02a8f796ff48f65e1c96c96ca5c6be";
        assert!(request.headers()["authorization"].to_str().unwrap().ends_with(signature));
    }
}
