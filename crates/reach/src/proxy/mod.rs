//! The local proxy: HTTP CONNECT and SOCKS5 on one loopback port, to the clusters' API servers and `destinations` only.

mod admission;
mod directory;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod handshake;
mod owner;
mod pump;
mod stall;
mod trouble;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use admission::{Client, Password};
pub(crate) use directory::Directory;
use handshake::{Protocol, Refusal};
use kreach_net::{Failure, FailureKind, Stream, Target};
pub use owner::CAN_CHECK_OWNER;
use pump::Pump;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
pub(crate) use trouble::Alarm;
pub use trouble::{Trouble, TroubleKind};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const BACKLOG: u32 = 4096;
/// A Terraform connection that hangs up after waiting this long has given up, and will act on that.
const GAVE_UP_AFTER: Duration = Duration::from_secs(5);

pub(crate) fn bind(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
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
    pub alarm: Alarm,
    /// Each open connection holds a clone.
    pub connections: Arc<()>,
}

impl Proxy {
    /// Serves until dropped, which also ends its connections.
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, entrance: Entrance) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => drop(connections.spawn(self.clone().handle(socket, entrance.clone()))),
                    // Out of files, most likely. The client stays in the backlog until some close.
                    Err(error) => {
                        tracing::debug!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn handle(self: Arc<Self>, mut socket: TcpStream, entrance: Entrance) {
        let _counted = self.connections.clone();
        let _ = socket.set_nodelay(true);
        // Until a clean end is known, closing must reset: even `kill -9` then reaches the client as an error.
        let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        let (protocol, target, client, early) = match entrance {
            Entrance::Forward(_) if CAN_CHECK_OWNER && !owner::is_same_user(&socket) => return,
            Entrance::Forward(target) => (Protocol::Plain, target, Client::default(), Vec::new()),
            Entrance::Proxy => match timeout(HANDSHAKE_TIMEOUT, handshake::read(&mut socket, &self.password)).await {
                Ok(Ok(request)) => (request.protocol, Some(request.target), request.client, request.early),
                Ok(Err((protocol, refusal))) => return handshake::refuse(socket, protocol, &refusal).await,
                Err(_) => return handshake::refuse(socket, Protocol::Http, &Refusal::Silent).await,
            },
        };

        let arrived = Instant::now();
        let opened = tokio::select! {
            opened = Box::pin(self.open(target.as_ref(), client)) => opened,
            () = hung_up(&socket), if protocol != Protocol::Plain && early.is_empty() => {
                if client.terraform && arrived.elapsed() > GAVE_UP_AFTER {
                    let failure = self.directory.delay().unwrap_or_else(|| Failure::unreachable("Terraform gave up waiting"));
                    self.alarm.raise(TroubleKind::RouteLost, failure, client, Some(&socket)).await;
                }
                return;
            }
        };
        match opened {
            Ok((pump, stream)) => {
                self.alarm.clear_cut();
                if handshake::accept(&mut socket, protocol).await.is_ok() {
                    pump.run(socket, stream, early).await;
                }
            }
            Err(refusal) => {
                let (kind, failure) = match &refusal {
                    Refusal::Failed(failure) if failure.kind != FailureKind::Rejected => {
                        (TroubleKind::RouteLost, failure.clone())
                    }
                    other => (TroubleKind::Refused, other.failure()),
                };
                self.alarm.raise(kind, failure, client, Some(&socket)).await;
                handshake::refuse(socket, protocol, &refusal).await;
            }
        }
    }

    async fn open(&self, target: Option<&Target>, client: Client) -> Result<(Pump<'_>, Stream), Refusal> {
        let arrived = Instant::now();
        let (cluster, target) = self.directory.find(target, client, arrived).await?;
        let to_api_server = cluster.known_server().is_some_and(|server| server.target == target);
        // Terraform is never put at risk of a reset for the sake of a round trip.
        let ahead = (to_api_server && !client.terraform).then(|| cluster.take_ahead(&target)).flatten();
        let pump = Pump { cluster, to_api_server, opened_ahead: ahead.is_some(), client, alarm: &self.alarm };
        let stream = match ahead {
            Some(stream) => Ok(stream),
            None => cluster.connect(&target, client.terraform, arrived + cluster.route_timeout()).await,
        };
        tracing::trace!(%target, ok = stream.is_ok(), took = ?arrived.elapsed(), "connection");
        Ok((pump, stream.map_err(Refusal::Failed)?))
    }
}

async fn hung_up(socket: &TcpStream) {
    if socket.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
        std::future::pending().await
    }
}
