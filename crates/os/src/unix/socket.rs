//! TCP sockets.

use std::io;
use std::os::fd::AsFd;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub use super::interfaces::local_addresses;
#[cfg(target_os = "macos")]
pub(crate) use super::libproc::look_up;
#[cfg(target_os = "linux")]
pub(crate) use super::sock_diag::look_up;

/// Keeps a port open, and can be given to another process.
pub type SharedListener = std::os::fd::OwnedFd;

pub fn share(listener: &TcpListener) -> io::Result<SharedListener> {
    listener.as_fd().try_clone_to_owned()
}

/// Lets it take a port whose last listener has only just closed.
pub fn allow_rebinding(socket: &TcpSocket) -> io::Result<()> {
    socket.set_reuseaddr(true)
}

/// Sends the acknowledgement that is due, which Linux would put off for 40 ms.
#[cfg(target_os = "linux")]
pub fn acknowledge_now(socket: &TcpStream) {
    let _ = socket2::SockRef::from(socket).set_tcp_quickack(true);
}

#[cfg(not(target_os = "linux"))]
pub fn acknowledge_now(_: &TcpStream) {}
