//! Tries on a real route what a lab's stand-ins can only assume. No request here changes anything in the cluster.

mod connection;
mod probe;
mod watch;

use std::time::Duration;

use connection::Connection;
use futures_util::future::{join_all, try_join_all};
use http::Method;
use kreach_net::{Backoff, FailureKind};
use kreach_route::Pool;
use probe::Miss;
pub use probe::{Probe, Verdict};
use serde::de::IgnoredAny;
pub use watch::SHORTEST_WATCH;

use crate::Cluster;

const LIMIT: Duration = Duration::from_secs(90);
const PARALLEL_CONNECTIONS: usize = 8;
/// Over SSM, this is a second's worth of messages at the full rate.
const UPLOAD_BYTES: usize = 1 << 20;
/// Every user may ask this, and the API server stores nothing for it.
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const REVIEW: &str = r#"{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview",
    "spec":{"nonResourceAttributes":{"path":"/version","verb":"get"}}}"#;

/// Call it after [`Cluster::prove`]. It drops each hop's connection once, so an SSH server sees a second login.
pub async fn probe(cluster: &Cluster, watch_for: Duration) -> Vec<Probe> {
    let ui = &cluster.context().ui;
    let mut probes = Vec::new();
    let requests = ui.progress("trying large and parallel requests");
    probes.push(Probe::of("parallel sessions", LIMIT, parallel(cluster)).await);
    probes.push(Probe::of("large reply", LIMIT, large_reply(cluster)).await);
    probes.push(Probe::of("large request", LIMIT, large_request(cluster)).await);
    drop(requests);
    for (number, hop) in (1..).zip(cluster.route().hops()) {
        probes.push(Probe::of(&format!("resuming hop {number}"), LIMIT, resume(cluster, hop)).await);
    }
    let _watching = ui.progress(&format!("watching for {} s", watch_for.as_secs()));
    probes.extend(watch::probe(cluster, watch_for).await);
    probes
}

async fn parallel(cluster: &Cluster) -> Result<String, Miss> {
    let mut connections = try_join_all((0..PARALLEL_CONNECTIONS).map(|_| Connection::open(cluster))).await?;
    try_join_all(connections.iter_mut().map(|connection| connection.get("/version"))).await?;
    let sessions = cluster.route().hops().last().map_or(0, |hop| hop.links().len());
    Ok(format!("{PARALLEL_CONNECTIONS} connections at once; sessions of the last hop: {sessions}"))
}

async fn large_reply(cluster: &Cluster) -> Result<String, Miss> {
    let document = Connection::open(cluster).await?.get("/openapi/v2").await?;
    serde_json::from_slice::<IgnoredAny>(&document).map_err(|_| Miss::Seen("the reply came damaged"))?;
    Ok(format!("{} bytes came whole", document.len()))
}

async fn large_request(cluster: &Cluster) -> Result<String, Miss> {
    // The padding comes first, so that a request which is cut short cannot be read.
    let body = " ".repeat(UPLOAD_BYTES) + REVIEW;
    Connection::open(cluster).await?.fetch(Method::POST, REVIEWS, body.into()).await?;
    Ok(format!("{UPLOAD_BYTES} bytes went whole"))
}

async fn resume(cluster: &Cluster, hop: &Pool) -> Result<String, Miss> {
    let mut connection = Connection::open(cluster).await?;
    connection.get("/version").await?;
    let links = hop.links();
    if join_all(links.iter().map(|link| link.interrupt())).await.into_iter().any(|lives_on| lives_on) {
        // Twice, since the first may have slipped through before the drop.
        connection.get("/version").await?;
        connection.get("/version").await?;
        return Ok("an open connection outlived a dropped socket".to_owned());
    }
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
    loop {
        match async { Connection::open(cluster).await?.get("/version").await }.await {
            Err(failure) if failure.kind == FailureKind::Unreachable => backoff.wait().await,
            outcome => return Ok(outcome.map(|_| "a new connection worked after its sessions were closed".to_owned())?),
        }
    }
}
