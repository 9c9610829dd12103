//! Sends signed requests in AWS's wire protocols, retrying only where that cannot repeat a change.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use kreach_net::http::HttpError;
use kreach_net::{Failure, FailureKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{PAUSES, THROTTLED_ATTEMPTS};
use super::{Aws, AwsError, Operation, Refusal};

const FAILED_ATTEMPTS: u32 = 3;
pub(super) const EXPIRED_ATTEMPTS: u32 = 2;

impl Aws {
    /// The JSON 1.1 protocol. `prefix` is the model's `targetPrefix`.
    pub async fn json<T: DeserializeOwned>(
        &self,
        operation: &Operation,
        prefix: &str,
        input: &Value,
    ) -> Result<T, AwsError> {
        let request = Request::post(self.endpoint(operation.service) + "/")
            .header(CONTENT_TYPE, "application/x-amz-json-1.1")
            .header("x-amz-target", format!("{prefix}.{}", operation.name))
            .body(input.to_string().into());
        from_json(operation, &self.call(operation, request).await?)
    }

    /// The REST-JSON protocol. `path` holds any query too, already escaped with [`crate::path_segment`].
    pub async fn rest_json<T: DeserializeOwned>(
        &self,
        operation: &Operation,
        method: Method,
        path: &str,
        input: Option<&Value>,
    ) -> Result<T, AwsError> {
        let request = Request::builder().method(method).uri(self.endpoint(operation.service) + path);
        let request = match input {
            Some(input) => request.header(CONTENT_TYPE, "application/json").body(input.to_string().into()),
            None => request.body(Bytes::new()),
        };
        from_json(operation, &self.call(operation, request).await?)
    }

    /// The query protocol, EC2's included. `T` is the reply's root element.
    pub async fn query<T: DeserializeOwned>(
        &self,
        operation: &Operation,
        version: &str,
        parameters: &[(String, String)],
    ) -> Result<T, AwsError> {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", operation.name), ("Version", version)])
            .extend_pairs(parameters)
            .finish();
        let request = Request::post(self.endpoint(operation.service) + "/")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded; charset=utf-8")
            .body(form.into());
        let reply = self.call(operation, request).await?;
        quick_xml::de::from_reader(&reply.body()[..]).map_err(|error| unreadable(operation, &error))
    }

    /// Signs and sends a request, backing off when throttled. Only a 2xx reply is `Ok`.
    pub fn call<'a>(
        &'a self,
        operation: &'a Operation,
        request: http::Result<Request<Bytes>>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, AwsError>> {
        Box::pin(async move {
            let request = request.map_err(|error| {
                HttpError::NotSent(Failure::invalid(format!(
                    "cannot build the {} request: {error}",
                    operation.action()
                )))
            })?;
            let mut backoff = PAUSES;
            let mut attempts = 0;
            loop {
                attempts += 1;
                let asked = match self.attempt(operation, request.clone()).await {
                    Err(error) if attempts < attempts_allowed(operation, &error) => {
                        error.refusal().and_then(Refusal::retry_after)
                    }
                    outcome => return outcome,
                };
                tokio::time::sleep(backoff.next_delay().max(asked.unwrap_or_default())).await;
            }
        })
    }

    async fn attempt(&self, operation: &Operation, mut request: Request<Bytes>) -> Result<Response<Bytes>, AwsError> {
        if self.cache.is_some() {
            self.sign(operation.service.name, &mut request).await.map_err(HttpError::NotSent)?;
        }
        let reply = self.http().fetch(request).await?;
        tracing::debug!(action = operation.action(), status = %reply.status(), "AWS call");
        if reply.status().is_success() {
            return Ok(reply);
        }
        Err(AwsError::Refused(Box::new(self.refusal(operation, &reply).await)))
    }

    /// Reads an error reply. Credentials that it blames are fetched afresh for the next call.
    pub(super) async fn refusal(&self, operation: &Operation, reply: &Response<Bytes>) -> Refusal {
        let refusal = Refusal::read(operation, reply);
        if let Some(cache) = self.cache.as_ref().filter(|_| refusal.blames_credentials()) {
            cache.forget().await;
        }
        refusal
    }
}

fn attempts_allowed(operation: &Operation, error: &AwsError) -> u32 {
    let transient = |failure: &Failure| failure.kind == FailureKind::Unreachable;
    match error {
        AwsError::Refused(refusal) if refusal.is_throttling() => THROTTLED_ATTEMPTS,
        AwsError::Refused(refusal) if refusal.is_transient() && operation.repeatable => FAILED_ATTEMPTS,
        AwsError::Refused(refusal) if refusal.credentials_expired() => EXPIRED_ATTEMPTS,
        AwsError::Http(HttpError::NotSent(failure)) if transient(failure) => FAILED_ATTEMPTS,
        AwsError::Http(HttpError::Interrupted(failure)) if transient(failure) && operation.repeatable => {
            FAILED_ATTEMPTS
        }
        _ => 1,
    }
}

pub(super) fn from_json<T: DeserializeOwned>(operation: &Operation, reply: &Response<Bytes>) -> Result<T, AwsError> {
    let body = if reply.body().is_empty() { b"{}" } else { &reply.body()[..] };
    // serde's own messages could quote a secret value.
    let mut document = serde_json::from_slice(body).map_err(|_| unreadable(operation, &"it is not JSON"))?;
    drop_nulls(&mut document);
    serde_json::from_value(document).map_err(|_| unreadable(operation, &"a field is missing, or of the wrong type"))
}

/// A service may write null for any member that it has no value for.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(super) fn unreadable(operation: &Operation, cause: &dyn std::fmt::Display) -> AwsError {
    let failure = Failure::invalid(format!("cannot read the reply to {}: {cause}", operation.action()));
    HttpError::Interrupted(failure.with_hint("check any AWS_ENDPOINT_URL and proxy settings")).into()
}
