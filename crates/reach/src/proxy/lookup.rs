//! Lets the tunnel's owner say which program is behind a connection. The proxy itself knows only sockets.

use tokio::net::TcpStream;

/// Finds programs by their end of a connection, which [`kreach_os::socket::Owner::inode`] names.
pub trait ClientLookup: Send + Sync {
    /// Asked once for each new connection. If it is true, the connection's failures are reported as
    /// [`RouteEvent::terraform`](super::RouteEvent::terraform).
    fn is_terraform(&self, socket_inode: u32) -> bool;

    /// Asked only when a connection is cut.
    fn process_of(&self, socket_inode: u32) -> Option<u32>;
}

/// The far end of one local connection.
#[derive(Clone, Copy)]
pub(super) struct Peer<'a>(Option<(&'a dyn ClientLookup, u32)>);

impl<'a> Peer<'a> {
    pub(super) fn of(socket: &TcpStream, lookup: Option<&'a dyn ClientLookup>) -> Self {
        Self(lookup.and_then(|lookup| Some((lookup, kreach_os::socket::peer_owner(socket)?.inode))))
    }

    pub(super) fn is_terraform(self) -> bool {
        self.0.is_some_and(|(lookup, inode)| lookup.is_terraform(inode))
    }

    pub(super) fn process(self) -> Option<u32> {
        self.0.and_then(|(lookup, inode)| lookup.process_of(inode))
    }
}
