//! A Kubernetes client whose requests go over a cluster's route, with the cluster's login.

use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use kreach_net::Failure;
use kreach_net::http::HttpClient;
use kreach_reach::Cluster;
use kreach_reach::cluster::Credential;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

/// Brings the route up at the first request, so work that needs only the cloud's API needs no route.
/// Replies are read whole, so it cannot watch.
pub struct ApiClient {
    cluster: Arc<Cluster>,
    http: Mutex<Option<HttpClient>>,
}

impl ApiClient {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, http: Mutex::default() })
    }

    /// The request's URI is a path and a query. One that got a 401 has had no effect, so it is sent again if the user's
    /// plugin has another credential.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        let (head, body) = request.into_parts();
        let (_, credential) = tokio::try_join!(self.cluster.server(), self.cluster.credential())?;
        let mut reply = self.send_as(credential.as_ref(), &head, body.clone()).await?;
        if reply.status() == StatusCode::UNAUTHORIZED
            && let Some(refused) = &credential
            && let Some(renewed) = self.cluster.renew_refused(refused).await?
        {
            // The pool is dropped, because its connections were opened with the old client certificate.
            *self.http.lock().await = None;
            reply = self.send_as(Some(&renewed), &head, body).await?;
        }
        Ok(reply)
    }

    async fn send_as(
        &self,
        credential: Option<&Credential>,
        head: &Parts,
        body: Bytes,
    ) -> Result<Response<Bytes>, Failure> {
        let http = match &mut *self.http.lock().await {
            Some(http) => http.clone(),
            nothing => nothing.insert(HttpClient::new(self.cluster.connector().await?)).clone(),
        };
        let server = self.cluster.server().await?;
        let mut request = Request::builder().method(&head.method).uri(format!("{}{}", server.url, head.uri));
        if let Some(token) = credential.and_then(|credential| credential.token.as_ref()) {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
        }
        for (name, value) in server.impersonation.headers() {
            request = request.header(name, value);
        }
        for (name, value) in &head.headers {
            request = request.header(name, value);
        }
        let request =
            request.body(body).map_err(|error| Failure::invalid(format!("cannot build a request: {error}")))?;
        Ok(http.fetch(request).await?)
    }
}
