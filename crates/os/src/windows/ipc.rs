//! Private named pipes between processes on this machine. Like a Unix socket, each is named by the path of a file.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions};
use tokio::sync::Mutex;
use tokio_util::either::Either;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;
use windows_sys::Win32::System::Pipes::{GetNamedPipeClientProcessId, GetNamedPipeServerProcessId};

use super::user::{self, UserId};
use super::{PIPES, checked, files, security};
use crate::pid;

const BUSY_RETRY: Duration = Duration::from_millis(5);

/// It cannot be half closed.
pub type Stream = Either<NamedPipeServer, NamedPipeClient>;

pub struct Listener {
    name: String,
    /// The instance of the pipe that the next client will get.
    next: Mutex<NamedPipeServer>,
}

impl Listener {
    /// May be cancelled. A Unix socket gives the client's address too.
    pub async fn accept(&self) -> io::Result<(Stream, ())> {
        let mut next = self.next.lock().await;
        let connected = next.connect().await;
        let taken = std::mem::replace(&mut *next, create(&self.name, &ServerOptions::new())?);
        connected.map(|()| (Either::Left(taken), ()))
    }
}

/// Also creates an empty file at `path`, by which others can tell that the listener has not been cleared away.
pub fn listen(path: &Path) -> io::Result<Listener> {
    let name = pipe_name(path);
    let first = create(&name, ServerOptions::new().first_pipe_instance(true))?;
    fs_err::File::create_new(path)?;
    Ok(Listener { name, next: first.into() })
}

/// `path` may also be a pipe's own name.
pub async fn connect(path: &Path) -> io::Result<Stream> {
    loop {
        match ClientOptions::new().open(pipe_name(path)) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed()) => {
                tokio::time::sleep(BUSY_RETRY).await;
            }
            opened => return opened.map(Either::Right),
        }
    }
}

/// Fails if the process at the other end is another user's.
pub fn check_peer(stream: &Stream) -> io::Result<()> {
    let mut peer = 0;
    // SAFETY: the handle is an open pipe's.
    checked(unsafe {
        match stream {
            Either::Left(server) => GetNamedPipeClientProcessId(server.as_raw_handle(), &mut peer),
            Either::Right(client) => GetNamedPipeServerProcessId(client.as_raw_handle(), &mut peer),
        }
    })?;
    let peer = UserId(security::user_of(pid::pid(peer))?);
    if peer.is_trusted() { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Where SSH agents listen if `SSH_AUTH_SOCK` is not set: OpenSSH's service, and then Pageant, whose pipe is called
/// `pageant.USER.HASH`.
pub fn usual_ssh_agents() -> Vec<PathBuf> {
    let prefix = format!("pageant.{}.", user::name().unwrap_or_default());
    let pipes = std::fs::read_dir(PIPES).into_iter().flatten().flatten();
    let names = pipes.map(|pipe| pipe.file_name().to_string_lossy().into_owned());
    let pageants = names.filter(|name| name.to_lowercase().starts_with(&prefix));
    ["openssh-ssh-agent".to_owned()].into_iter().chain(pageants).map(|name| format!("{PIPES}{name}").into()).collect()
}

fn create(name: &str, options: &ServerOptions) -> io::Result<NamedPipeServer> {
    // SAFETY: the attributes are valid, and outlive the call.
    security::with_private_access(|access| unsafe {
        options.create_with_security_attributes_raw(name, std::ptr::from_mut(access).cast())
    })
}

/// The folder's own name is random, so the path above it adds nothing but length.
fn pipe_name(path: &Path) -> String {
    if files::is_pipe(path) {
        return path.to_string_lossy().replace('/', r"\");
    }
    let [file, folder] = [Some(path), path.parent()].map(|part| part.and_then(Path::file_name).unwrap_or_default());
    format!("{PIPES}{}-{}", folder.display(), file.display())
}
