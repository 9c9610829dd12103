//! Tells the tunnel's owner that a client is about to see a failure, while there is still time to stop that client.

use kreach_net::Failure;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::Client;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RouteEventKind {
    /// The route was down past the deadline, or cannot come back by itself.
    RouteLost,
    /// The route may be fine, but this one request cannot be served.
    Refused,
}

/// The client learns nothing until this is dropped.
#[derive(Debug)]
pub struct RouteEvent {
    pub kind: RouteEventKind,
    pub failure: Failure,
    /// The client is one of Terraform's providers. The helm provider takes any failure to mean that its
    /// releases are gone, and drops them from the state.
    pub terraform: bool,
    /// Names the client's socket, so that its process can be found.
    pub socket_inode: Option<u32>,
    _hold: oneshot::Sender<()>,
}

pub(crate) struct EventSender {
    queue: mpsc::Sender<RouteEvent>,
}

impl EventSender {
    pub(crate) fn new() -> (Self, mpsc::Receiver<RouteEvent>) {
        let (queue, receiver) = mpsc::channel(16);
        (Self { queue }, receiver)
    }

    /// Returns when the owner lets the client see the failure.
    pub(crate) async fn send(
        &self,
        kind: RouteEventKind,
        failure: Failure,
        client: Client,
        socket: Option<&TcpStream>,
    ) {
        let (hold, released) = oneshot::channel();
        let socket_inode = socket.and_then(kreach_os::socket::peer_owner).map(|owner| owner.inode);
        let event = RouteEvent { kind, failure, terraform: client.is_terraform(), socket_inode, _hold: hold };
        drop(self.queue.send(event).await);
        let _ = released.await;
    }
}
