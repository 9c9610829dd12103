//! Tells the tunnel's owner that a client is about to see a failure, while there is still time to stop that client.

use kreach_net::Failure;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::{Client, owner};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TroubleKind {
    /// The route was down past the deadline, or cannot come back by itself.
    RouteLost,
    /// The route may be fine, but this one request cannot be served.
    Refused,
}

/// The client learns nothing until this is dropped.
#[derive(Debug)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub failure: Failure,
    /// The client is one of Terraform's providers. The helm provider takes any failure to mean that its
    /// releases are gone, and drops them from the state.
    pub terraform: bool,
    /// The inode of the client's socket, by which its process can be found on Linux.
    pub socket_inode: Option<u32>,
    _hold: oneshot::Sender<()>,
}

pub(crate) struct Alarm {
    troubles: mpsc::Sender<Trouble>,
}

impl Alarm {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Trouble>) {
        let (troubles, receiver) = mpsc::channel(16);
        (Self { troubles }, receiver)
    }

    /// Returns when the owner lets the client see the failure.
    pub(crate) async fn raise(&self, kind: TroubleKind, failure: Failure, client: Client, socket: Option<&TcpStream>) {
        let (hold, released) = oneshot::channel();
        let socket_inode = socket.and_then(owner::of).map(|owner| owner.inode);
        let trouble = Trouble { kind, failure, terraform: client.terraform, socket_inode, _hold: hold };
        drop(self.troubles.send(trouble).await);
        let _ = released.await;
    }
}
