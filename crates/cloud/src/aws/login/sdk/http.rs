//! Lends our HTTP client to the SDK's providers, so that they need no second HTTP or TLS stack.

use std::fmt;
use std::sync::Arc;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http::{Request, Response};
use kreach_net::http::HttpClient;
use kreach_net::{Direct, Failure};

use crate::aws::error::{PAUSES, THROTTLED_ATTEMPTS};
use crate::aws::{Aws, Operation, Refusal, Service};

/// Here it stands for a container's agent too, since only the code of a refusal is read.
pub(super) const OIDC: Service = Service { id: "SSO OIDC", name: "oidc" };

/// Instance and container metadata, which only this machine can ask for, bypass any proxy.
pub(super) fn client(aws: &Aws) -> Result<SharedHttpClient, Failure> {
    let remote = aws.http().clone();
    let local = aws.through(Arc::new(Direct))?.http().clone();
    Ok(http_client_fn(move |settings, _| {
        let timeout = settings.read_timeout().map(|read| read + settings.connect_timeout().unwrap_or_default());
        SharedHttpConnector::new(SdkHttpClient { remote: remote.clone(), local: local.clone(), timeout })
    }))
}

#[derive(Clone)]
struct SdkHttpClient {
    remote: HttpClient,
    local: HttpClient,
    timeout: Option<std::time::Duration>,
}

impl SdkHttpClient {
    async fn exchange(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
        let reply = if request.uri().host().is_some_and(is_metadata_host) {
            self.fetch(&self.local, request).await?
        } else {
            self.fetch_unless_busy(request).await?
        };
        HttpResponse::try_from(reply.map(SdkBody::from)).map_err(|error| ConnectorError::other(error.into(), None))
    }

    /// The SDK's error for a service that is busy or failing looks like that for a refused login, so such a reply
    /// becomes a [`Failure`] here.
    async fn fetch_unless_busy(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ConnectorError> {
        let mut backoff = PAUSES;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let reply = self.fetch(&self.remote, request.clone()).await?;
            if reply.status().is_success() {
                return Ok(reply);
            }
            let refusal = Refusal::read(&Operation::read(OIDC, "CreateToken", "*"), &reply);
            let busy = || {
                let host = request.uri().host().unwrap_or_default();
                Failure::unreachable(format!("{host} answered {}", refusal.code)).with_hint("try again shortly")
            };
            if refusal.is_throttling() && attempts < THROTTLED_ATTEMPTS {
                backoff.wait().await;
            } else if refusal.is_throttling() {
                return Err(ConnectorError::other(busy().into(), None));
            } else if refusal.is_transient() {
                // The SDK tries again after an error of this kind.
                return Err(ConnectorError::io(busy().into()));
            } else {
                return Ok(reply);
            }
        }
    }

    async fn fetch(&self, client: &HttpClient, request: Request<Bytes>) -> Result<Response<Bytes>, ConnectorError> {
        let reply = match self.timeout {
            Some(limit) => tokio::time::timeout(limit, client.fetch(request))
                .await
                .map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?,
            None => client.fetch(request).await,
        };
        reply.map_err(|error| ConnectorError::io(Failure::from(error).into()))
    }
}

fn is_metadata_host(host: &str) -> bool {
    host.parse().is_ok_and(|address: std::net::Ipv4Addr| address.is_link_local()) || host.starts_with("[fd00:ec2:")
}

impl HttpConnector for SdkHttpClient {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().exchange(request))
    }
}

impl fmt::Debug for SdkHttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("kreach")
    }
}
