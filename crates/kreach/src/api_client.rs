//! A Kubernetes client whose requests go over a cluster's route, with the cluster's login.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{Request, Response};
use http_body_util::Full;
use kreach_net::Failure;
use kreach_net::http::HttpClient;
use kreach_reach::Cluster;
use kube::client::Body;
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

/// Brings the route up at the first request, so work that needs only the cloud's API needs no route.
/// Replies are read whole, so it cannot watch.
pub(crate) fn api_client(cluster: Arc<Cluster>) -> kube::Client {
    let shared = Arc::new((cluster, OnceCell::new()));
    let service = tower::service_fn(move |request| {
        let shared = shared.clone();
        async move { send(&shared.0, &shared.1, request).await }
    });
    kube::Client::new(service, "default")
}

async fn send(
    cluster: &Arc<Cluster>,
    http: &OnceCell<HttpClient>,
    request: Request<Body>,
) -> Result<Response<Full<bytes::Bytes>>, Failure> {
    let http = http.get_or_try_init(async || cluster.connector().await.map(HttpClient::new)).await?;
    let (server, credential) = tokio::try_join!(cluster.server(), cluster.credential())?;
    let (head, body) = request.into_parts();
    let mut request =
        Request::builder().method(head.method).uri(format!("{}{}", server.url.trim_end_matches('/'), head.uri));
    if let Some(token) = credential.and_then(|credential| credential.token) {
        request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
    }
    for (name, value) in server.impersonation.headers() {
        request = request.header(name, value);
    }
    for (name, value) in &head.headers {
        request = request.header(name, value);
    }
    let body = body.collect_bytes().await.map_err(|error| Failure::invalid(error.to_string()))?;
    let request = request.body(body).map_err(|error| Failure::invalid(format!("cannot build a request: {error}")))?;
    Ok(http.fetch(request).await?.map(Full::new))
}
