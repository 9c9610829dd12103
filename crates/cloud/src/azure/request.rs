//! Builds requests to Azure, and reads their replies.

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use kreach_net::Failure;
use serde::de::DeserializeOwned;

use super::error::Refusal;
pub(super) use crate::retry::{retrying, send_with_retries};

/// What a call is for, in the words that its errors use.
pub(super) struct CallContext<'a> {
    /// Completes "cannot …".
    pub action: String,
    /// Completes "the caller needs …".
    pub role: &'a str,
}

impl CallContext<'_> {
    pub(super) fn json<T: DeserializeOwned>(&self, reply: &Response<Bytes>) -> Result<T, Failure> {
        if !reply.status().is_success() {
            return Err(Refusal::read(reply, &[]).explain(&self.action, self.role));
        }
        // serde's own message could quote a secret value.
        serde_json::from_slice(reply.body()).map_err(|_| {
            Failure::invalid(format!("cannot {}: the reply is not the JSON that Azure sends", self.action))
                .with_hint("check any proxy and Azure cloud settings")
        })
    }
}

/// Errors say nothing of the request, whose URL may hold a token.
pub(super) fn built(request: http::Result<Request<Bytes>>) -> Result<Request<Bytes>, Failure> {
    let mut request = request.map_err(|error| Failure::invalid(format!("cannot build an Azure request: {error}")))?;
    // Do not pool the connection. Calls are rare, and often follow a network fault that would have broken it.
    request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    Ok(request)
}

pub(super) fn form(url: &str, fields: &[(&str, &str)]) -> Result<Request<Bytes>, Failure> {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    built(Request::post(url).header(http::header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body.into()))
}

pub(super) fn secret_header(value: &str) -> Result<HeaderValue, Failure> {
    let mut header =
        HeaderValue::from_str(value).map_err(|_| Failure::invalid("an Azure credential holds a control character"))?;
    header.set_sensitive(true);
    Ok(header)
}
