//! What only the system can say about a TCP socket, or do with one.

mod interfaces;
#[cfg(target_os = "linux")]
mod sock_diag;

use std::io;
use std::net::SocketAddr::V4;
use std::os::fd::AsFd;

pub use interfaces::{LocalAddress, local_addresses};
#[cfg(target_os = "linux")]
use sock_diag::look_up;
use tokio::net::{TcpListener, TcpStream};

use crate::user::UserId;

/// Whether [`peer_owner`] works on this system.
pub const CAN_CHECK_OWNER: bool = cfg!(target_os = "linux");

/// Keeps a port open, and can be given to another process.
pub type SharedListener = std::os::fd::OwnedFd;

pub struct Owner {
    pub user: UserId,
    /// [`process::holds_socket`](crate::process::holds_socket) finds the socket by this.
    pub inode: u32,
}

/// Who holds the other end of a loopback connection. `None` if there is any doubt.
pub fn peer_owner(socket: &TcpStream) -> Option<Owner> {
    let (Ok(V4(client)), Ok(V4(server))) = (socket.peer_addr(), socket.local_addr()) else { return None };
    look_up(client, server)
}

#[cfg(not(target_os = "linux"))]
fn look_up(_: std::net::SocketAddrV4, _: std::net::SocketAddrV4) -> Option<Owner> {
    None
}

pub fn is_same_user(socket: &TcpStream) -> bool {
    peer_owner(socket).is_some_and(|owner| owner.user.is_current())
}

pub fn share(listener: &TcpListener) -> io::Result<SharedListener> {
    listener.as_fd().try_clone_to_owned()
}

/// Sends the acknowledgement that is due, which Linux would put off for 40 ms.
#[cfg(target_os = "linux")]
pub fn acknowledge_now(socket: &TcpStream) {
    let _ = socket2::SockRef::from(socket).set_tcp_quickack(true);
}

#[cfg(not(target_os = "linux"))]
pub fn acknowledge_now(_: &TcpStream) {}
