//! Private sockets between processes on this machine, named by a path.

use std::io;
use std::path::{Path, PathBuf};

use super::user::UserId;

pub type Listener = tokio::net::UnixListener;
pub type Stream = tokio::net::UnixStream;

pub fn listen(path: &Path) -> io::Result<Listener> {
    Listener::bind(path)
}

pub async fn connect(path: &Path) -> io::Result<Stream> {
    Stream::connect(path).await
}

/// Fails if the process at the other end is another user's.
pub fn check_peer(stream: &Stream) -> io::Result<()> {
    let peer = UserId(stream.peer_cred()?.uid());
    if peer.is_trusted() { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Where SSH agents listen if `SSH_AUTH_SOCK` is not set.
pub fn usual_ssh_agents() -> Vec<PathBuf> {
    Vec::new()
}
