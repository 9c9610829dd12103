//! Tells the tunnel's owner that a client is about to see a failure, while there is still time to stop that client.

use std::sync::Mutex;
use std::time::Duration;

use kreach_net::Failure;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::{Client, owner};
use crate::lock;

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
    /// The client came through `KUBE_CONFIG_PATH`. Terraform's helm provider takes any failure to mean that its
    /// releases are gone, and drops them from the state.
    pub terraform: bool,
    /// The inode of the client's socket, by which its process can be found on Linux.
    pub socket_inode: Option<u32>,
    _hold: oneshot::Sender<()>,
}

pub(crate) struct Alarm {
    troubles: mpsc::Sender<Trouble>,
    last_cut: Mutex<Option<(Instant, Failure)>>,
}

impl Alarm {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Trouble>) {
        let (troubles, receiver) = mpsc::channel(16);
        (Self { troubles, last_cut: Mutex::default() }, receiver)
    }

    /// Returns when the owner lets the client see the failure.
    pub(crate) async fn raise(&self, kind: TroubleKind, failure: Failure, client: Client, socket: Option<&TcpStream>) {
        let (hold, released) = oneshot::channel();
        let socket_inode = socket.and_then(owner::of).map(|owner| owner.inode);
        let trouble = Trouble { kind, failure, terraform: client.terraform, socket_inode, _hold: hold };
        drop(self.troubles.send(trouble).await);
        let _ = released.await;
    }

    pub(super) fn note_cut(&self, failure: Failure) {
        *lock(&self.last_cut) = Some((Instant::now(), failure));
    }

    pub(super) fn clear_cut(&self) {
        *lock(&self.last_cut) = None;
    }

    pub(crate) fn cut_within(&self, window: Duration) -> Option<Failure> {
        lock(&self.last_cut).clone().filter(|(at, _)| at.elapsed() < window).map(|(_, failure)| failure)
    }
}
