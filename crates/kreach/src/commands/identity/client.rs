//! kube's client, over a cluster's route and with the cluster's login.

use std::sync::Arc;

use http::Request;
use http_body_util::Full;
use kreach_net::Failure;
use kreach_reach::Cluster;
use kreach_supervisor::api_client::ApiClient;
use kube::client::Body;

pub(super) fn kube_client(cluster: Arc<Cluster>) -> kube::Client {
    let api = ApiClient::new(cluster);
    let service = tower::service_fn(move |request: Request<Body>| {
        let api = api.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.map_err(|error| Failure::invalid(error.to_string()))?;
            api.send(Request::from_parts(head, body)).await.map(|reply| reply.map(Full::new))
        }
    });
    kube::Client::new(service, "default")
}
