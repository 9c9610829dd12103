//! What `kreach status` says of a route that is not up.

use kreach_cluster::Cluster;

/// Asks nothing of the network, since a look at the status must cause no login.
pub(super) fn route_fault(cluster: &Cluster) -> Option<String> {
    let route = cluster.route();
    let lost = || route.hops().iter().find(|hop| !hop.is_connected());
    let lost = || Some(format!("{} has lost its connection", lost()?.step()));
    route.fault().map(|failure| failure.to_string()).or_else(lost)
}
