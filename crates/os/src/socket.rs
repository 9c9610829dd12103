//! What only the system can say about a TCP socket, or do with one.

use std::net::SocketAddr::V4;

use tokio::net::TcpStream;

pub use crate::records::LocalAddress;
use crate::system::socket::look_up;
pub use crate::system::socket::{SharedListener, acknowledge_now, allow_rebinding, local_addresses, share};
use crate::user::UserId;

/// Whether [`peer_owner`] works on this system.
pub const CAN_CHECK_OWNER: bool = true;

pub type Owner = crate::records::Owner<UserId>;

/// Who holds the other end of a loopback connection. `None` if there is any doubt.
pub fn peer_owner(socket: &TcpStream) -> Option<Owner> {
    let (Ok(V4(client)), Ok(V4(server))) = (socket.peer_addr(), socket.local_addr()) else { return None };
    look_up(client, server)
}

pub fn is_same_user(socket: &TcpStream) -> bool {
    peer_owner(socket).is_some_and(|owner| owner.user.is_current())
}
