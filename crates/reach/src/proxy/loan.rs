//! Lends a cluster's route to its exec plugin, whose identity provider may be as private as the API server.
//!
//! The plugin gets a proxy of its own for as long as it runs, because it also runs where there is no tunnel.

use std::io;
use std::sync::{Arc, OnceLock};

use kreach_cluster::Cluster;
use kreach_cluster::source::ProxyLoan;
use tokio::task::JoinSet;

use super::{Client, Cuts, Directory, Entrance, EventSender, Password, Proxy, bind};

/// From now on, the exec plugin of this cluster's kubeconfig finds a proxy over its route in `KREACH_PROXY`.
pub fn lend_route_to_plugin(cluster: &Arc<Cluster>) {
    // A route that ends TLS on this machine leads nowhere else, and needs the credential itself.
    if cluster.route().hops().is_empty() || cluster.local_identity().is_some() {
        return;
    }
    let lender = Arc::downgrade(cluster);
    let lend = move || open(lender.upgrade().ok_or(io::ErrorKind::NotConnected)?);
    cluster.offer_proxy_to_plugin(Box::new(lend));
}

fn open(cluster: Arc<Cluster>) -> io::Result<ProxyLoan> {
    let listener = bind(0)?;
    let password = Password::random()?;
    let url = password.url(Client::default(), listener.local_addr()?.port());
    let ui = cluster.context().ui.clone();
    let (events, mut event_queue) = EventSender::new();
    let proxy = Proxy {
        directory: Directory(vec![cluster]),
        password,
        events,
        cuts: Cuts::default(),
        lookup: OnceLock::new(),
        connections: Arc::default(),
    };
    let mut tasks = JoinSet::new();
    tasks.spawn(Arc::new(proxy).serve(listener, Entrance::Proxy));
    tasks.spawn(async move {
        while let Some(event) = event_queue.recv().await {
            ui.warn(&format!("a connection of the kubeconfig's plugin failed: {}", event.failure.one_line()));
        }
    });
    Ok(ProxyLoan { url, _tasks: tasks })
}
