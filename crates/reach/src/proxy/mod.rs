//! The local proxy: HTTP CONNECT and SOCKS5 on one loopback port, to the clusters' API servers and `destinations` only.

mod admission;
mod cuts;
mod directory;
mod event;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod handshake;
mod loan;
mod lookup;
mod pump;
mod stall;

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use admission::{Client, ClientKind, Password};
pub use cuts::Cut;
pub(crate) use cuts::Cuts;
pub(crate) use directory::Directory;
pub(crate) use event::EventSender;
pub use event::{RouteEvent, RouteEventKind};
use futures_util::FutureExt;
use handshake::{Protocol, Refusal};
use kreach_cluster::Cluster;
use kreach_cluster::config::DEFAULT_ROUTE_TIMEOUT;
use kreach_net::{Failure, FailureKind, Stream, Target};
use kreach_os::awake;
pub use kreach_os::socket::CAN_CHECK_OWNER;
pub use loan::lend_route_to_plugin;
pub use lookup::ClientLookup;
use lookup::Peer;
use pump::{Pump, SPARE_DIAL};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// A Terraform connection that hangs up after waiting this long has given up, and will act on that.
const GAVE_UP_AFTER: Duration = Duration::from_secs(5);

pub(crate) fn bind(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    kreach_os::socket::allow_rebinding(&socket)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(BACKLOG)
}

/// What a listening port expects of its clients.
#[derive(Clone)]
pub(crate) enum Entrance {
    Proxy,
    /// No handshake: every connection goes to this target, or with none to the first cluster's API server.
    Forward(Option<Target>),
}

pub(crate) struct Proxy {
    pub directory: Directory,
    pub password: Password,
    pub events: EventSender,
    pub cuts: Cuts,
    pub lookup: OnceLock<Arc<dyn ClientLookup>>,
    /// Each open connection holds a clone.
    pub connections: Arc<()>,
}

impl Proxy {
    /// Serves until dropped, which also ends its connections.
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, entrance: Entrance) {
        let mut connections = JoinSet::new();
        let mut blocked_for = Duration::ZERO;
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => {
                        blocked_for = Duration::ZERO;
                        connections.spawn(self.clone().handle(socket, entrance.clone()));
                    }
                    // Out of files, most likely. The client stays in the backlog until some close.
                    Err(error) => {
                        tracing::debug!("cannot accept a connection: {error}");
                        sleep(ACCEPT_RETRY).await;
                        blocked_for += ACCEPT_RETRY;
                        if blocked_for > DEFAULT_ROUTE_TIMEOUT {
                            blocked_for = Duration::ZERO;
                            self.report_blocked_port(&error).await;
                        }
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    /// Whoever waits in the backlog is about to give up, and may be Terraform.
    async fn report_blocked_port(&self, error: &io::Error) {
        let failure = Failure::unreachable(format!("kreach cannot accept connections: {error}"))
            .with_hint("raise the limit on open files with `ulimit -n`");
        self.events.send(RouteEventKind::RouteLost, failure, ClientKind::Terraform.into(), None).await;
    }

    async fn handle(self: Arc<Self>, mut socket: TcpStream, entrance: Entrance) {
        let _counted = self.connections.clone();
        let _ = socket.set_nodelay(true);
        // Until a clean end is known, closing must reset: even `kill -9` then reaches the client as an error.
        let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        let peer = Peer::of(&socket, self.lookup.get().map(Arc::as_ref));
        let found = Client::from(ClientKind::terraform_if(peer.is_terraform()));
        let (protocol, target, client, early) = match entrance {
            Entrance::Forward(_) if !kreach_os::socket::is_same_user(&socket) => return,
            Entrance::Forward(target) => (Protocol::Plain, target, found, Vec::new()),
            Entrance::Proxy => match Box::pin(self.read_request(&mut socket)).await {
                Ok(request) => {
                    let client = Client { kind: request.client.kind.max(found.kind), ..request.client };
                    (request.protocol, Some(request.target), client, request.early)
                }
                Err((protocol, refusal)) => {
                    // A provider block whose `host` has no scheme and no CA speaks plain HTTP.
                    if found.is_terraform() && matches!(refusal, Refusal::NotConnect) {
                        self.events
                            .send(RouteEventKind::Refused, plain_http_from_terraform(), found, Some(&socket))
                            .await;
                    }
                    return handshake::refuse(socket, protocol, &refusal).await;
                }
            },
        };

        let arrived = Instant::now();
        let opened = tokio::select! {
            opened = Box::pin(self.open(target.as_ref(), client, peer)) => opened,
            () = hung_up(&socket), if protocol != Protocol::Plain && early.is_empty() => {
                if client.is_terraform() && arrived.elapsed() > GAVE_UP_AFTER {
                    let failure = self.directory.delay().unwrap_or_else(|| Failure::unreachable("Terraform gave up waiting"));
                    self.events.send(RouteEventKind::RouteLost, failure, client, Some(&socket)).await;
                } else if arrived.elapsed() > SPARE_DIAL {
                    self.note_abandoned(target.as_ref(), client, peer);
                }
                return;
            }
        };
        match opened {
            Ok((pump, stream)) => {
                if handshake::accept(&mut socket, protocol).await.is_ok() {
                    pump.run(socket, stream, early).await;
                }
            }
            Err((kind, refusal)) => {
                self.events.send(kind, refusal.failure(), client, Some(&socket)).await;
                handshake::refuse(socket, protocol, &refusal).await;
            }
        }
    }

    /// A client that gives up before the route timeout may still end in success, as at the head of a pipe.
    fn note_abandoned(&self, target: Option<&Target>, client: Client, peer: Peer<'_>) {
        if let Some(Ok((cluster, target))) = self.directory.find(target, client, Instant::now()).now_or_never()
            && let Some(failure) = cluster.route().fault()
        {
            self.cuts.reporter(cluster.name(), &target, peer).note(failure);
        }
    }

    async fn read_request(&self, socket: &mut TcpStream) -> Result<handshake::Request, (Protocol, Refusal)> {
        let request = awake::timeout(HANDSHAKE_TIMEOUT, handshake::read(socket, &self.password)).await;
        request.unwrap_or(Err((Protocol::Http, Refusal::Silent)))
    }

    async fn open<'a>(
        &'a self,
        target: Option<&Target>,
        client: Client,
        peer: Peer<'a>,
    ) -> Result<(Pump<'a>, Stream), (RouteEventKind, Refusal)> {
        let arrived = Instant::now();
        let found = self.directory.find(target, client, arrived).await;
        let (cluster, target) = found.map_err(|refusal| (event_kind(&refusal), refusal))?;
        let front = cluster.local_front_at(&target);
        // One that distrusts the front would fail before it could be stopped. Only the plugin can tell that in time.
        let has_skipped_plugin = || peer.process().is_some_and(|process| !cluster.has_been_asked_by(process));
        if front.is_some() && client.is_terraform() && has_skipped_plugin() {
            return Err((RouteEventKind::Refused, Refusal::Forbidden(own_login_from_terraform())));
        }
        let to_api_server = front.is_some() || cluster.known_server().is_some_and(|server| server.target == target);
        // A connection that was opened ahead may be dead, and the helm provider reads a reset as a deleted release.
        let ahead = (to_api_server && !client.is_terraform()).then(|| cluster.take_ahead(&target)).flatten();
        let opened_ahead = ahead.is_some();
        let stream = match (front, ahead) {
            (Some(front), _) => front.dial(&target).await,
            (None, Some(stream)) => Ok(stream),
            (None, None) => cluster.connect(&target, client.is_terraform(), arrived + cluster.route_timeout()).await,
        };
        tracing::trace!(%target, ok = stream.is_ok(), took = ?arrived.elapsed(), "connection");
        match stream {
            Ok(stream) => {
                let cut = self.cuts.connected(cluster.name(), &target, peer);
                let to_local_front = front.is_some();
                let events = &self.events;
                Ok((Pump { cluster, to_api_server, to_local_front, opened_ahead, client, events, cut }, stream))
            }
            Err(failure) if to_api_server || client.is_terraform() => {
                let refusal = Refusal::Failed(failure);
                Err((event_kind(&refusal), refusal))
            }
            Err(failure) => Err(judge_destination(cluster, failure).await),
        }
    }
}

fn event_kind(refusal: &Refusal) -> RouteEventKind {
    match refusal {
        Refusal::Failed(failure) if failure.kind != FailureKind::Rejected => RouteEventKind::RouteLost,
        _ => RouteEventKind::Refused,
    }
}

/// A destination that drops packets looks like a lost route, until the API server answers over that route.
async fn judge_destination(cluster: &Cluster, failure: Failure) -> (RouteEventKind, Refusal) {
    let route_works = failure.kind == FailureKind::Rejected || cluster.is_reachable().await;
    (if route_works { RouteEventKind::Refused } else { RouteEventKind::RouteLost }, Refusal::Failed(failure))
}

fn plain_http_from_terraform() -> Failure {
    Failure::rejected("a provider asked for a server over plain HTTP")
        .with_hint("start the provider block's `host` with https://, or remove it")
}

fn own_login_from_terraform() -> Failure {
    Failure::rejected("a provider has a login of its own, and with `tls: local` that needs the real server too").with_hint(
        "unset KUBE_TOKEN and KUBE_CLIENT_CERT_DATA, and remove the login from the provider block; or set its `host`",
    )
}

async fn hung_up(socket: &TcpStream) {
    if socket.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
        std::future::pending().await
    }
}
