//! Serves /healthz, /readyz and /metrics.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kreach_net::Failure;
use tokio::net::TcpListener;

use super::Context;

const MAX_CONNECTIONS: usize = 64;
const DEADLINE: Duration = Duration::from_secs(5);

pub(super) async fn listen(address: SocketAddr) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).await.map_err(|error| {
        Failure::unreachable(format!("cannot listen on {address}: {error}")).with_hint("choose another with --listen")
    })
}

pub(super) async fn serve(listener: TcpListener, context: &Context, liveness_path: &str) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving health and metrics on http://{address}");
    }
    let connections = stream::poll_fn(|task| listener.poll_accept(task).map(Some));
    let serve_one = async |accepted| {
        // Accepting fails while descriptors are short; do not spin.
        let Ok((stream, _)) = accepted else { return tokio::time::sleep(DEADLINE).await };
        let service = service_fn(|request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), context, liveness_path)))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        let _ = tokio::time::timeout(DEADLINE, connection).await;
    };
    connections.for_each_concurrent(MAX_CONNECTIONS, serve_one).await;
}

fn answer(path: &str, context: &Context, liveness_path: &str) -> Response<Full<Bytes>> {
    let problems: String = context.problems().iter().map(|(part, why)| format!("{part}: {why}\n")).collect();
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, context.metrics().to_string()),
        "/readyz" if !problems.is_empty() => (StatusCode::SERVICE_UNAVAILABLE, problems),
        // Liveness only needs a reply: a restart would fix none of the problems that reconcilers report.
        _ if ["/readyz", "/healthz", liveness_path].contains(&path) => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
