//! One watch, which shows whether replies stream, whether a small one is held back, and whether a quiet one lasts.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kreach_cloud::path_segment;
use kreach_net::{Failure, FailureKind};
use tokio::time::Instant;

use super::connection::{Connection, accepted, broken};
use super::probe::{Miss, Probe};
use crate::Cluster;

const NAMES: [&str; 3] = ["streaming", "small writes", "long watch"];
/// Less than the shortest watch, so that nothing can have been held until its end.
const PROMPTLY: Duration = Duration::from_secs(8);
const GRACE: Duration = Duration::from_secs(30);
pub const SHORTEST_WATCH: Duration = Duration::from_secs(10);

pub(super) async fn probe(cluster: &Cluster, length: Duration) -> Vec<Probe> {
    let started = Instant::now();
    let mut open = None;
    let streaming = Probe::of(NAMES[0], PROMPTLY, async {
        open = Some(begin(cluster, length).await?);
        let mut links = cluster.route().hops().iter().flat_map(|hop| hop.links());
        match links.find_map(|link| link.obstacle_to_streaming()) {
            Some(obstacle) => Err(Miss::Seen(obstacle)),
            None => Ok("a reply began before its end".to_owned()),
        }
    })
    .await;
    let Some((_connection, mut body)) = open else {
        let rest = [NAMES[1], NAMES[2]].map(|name| Probe::not_tried(name, &streaming));
        return [streaming].into_iter().chain(rest).collect();
    };

    let small = Probe::of(NAMES[1], PROMPTLY.saturating_sub(started.elapsed()), async {
        let event = next(&mut body).await?.ok_or(Miss::Seen("the watch ended with no event"))?;
        Ok(format!("an event of {} bytes came at once", event.len()))
    })
    .await;
    let long = Probe::of(NAMES[2], length + GRACE, async {
        while next(&mut body).await?.is_some() {}
        if started.elapsed() + Duration::from_secs(1) < length {
            return Err(Miss::Seen("the watch ended early"));
        }
        Ok(format!("a quiet watch lasted its {} s", length.as_secs()))
    })
    .await;
    vec![streaming, small, long]
}

/// Watches one object that every cluster has, of the first kind that the user may.
async fn begin(cluster: &Cluster, length: Duration) -> Result<(Connection<'_>, Incoming), Failure> {
    let namespace = path_segment(&cluster.namespace().unwrap_or_else(|| "default".to_owned()));
    let objects = [
        ("namespaces".to_owned(), "default"),
        (format!("namespaces/{namespace}/serviceaccounts"), "default"),
        (format!("namespaces/{namespace}/configmaps"), "kube-root-ca.crt"),
    ];
    for (list, name) in objects {
        let seconds = length.as_secs();
        let path = format!("/api/v1/{list}?watch=true&timeoutSeconds={seconds}&fieldSelector=metadata.name%3D{name}");
        let mut connection = Connection::open(cluster).await?;
        match accepted(connection.send(Method::GET, &path, Bytes::new()).await?) {
            Err(failure) if failure.kind == FailureKind::Denied => {}
            reply => return Ok((connection, reply?.into_body())),
        }
    }
    Err(Failure::denied("you may not watch namespaces, or your namespace's service accounts or ConfigMaps"))
}

async fn next(body: &mut Incoming) -> Result<Option<Bytes>, Failure> {
    Ok(body.frame().await.transpose().map_err(broken)?.and_then(|frame| frame.into_data().ok()))
}
