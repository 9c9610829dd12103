//! The SSH handshake, over a stream that is already open. It ends with a verified server and no login yet.

use std::sync::{Arc, Mutex, OnceLock};

use kreach_net::{Failure, Stream};
use kreach_os::lock;
use russh::Preferred;
use russh::client::{self, GexParams, Handle};
use russh::keys::PublicKeyOrCertificate;

use super::host_key::{Objection, Verifier, fingerprint_of};
use super::transport::Transport;

/// What sshd sends in place of its greeting, before and since OpenSSH 9.8.
const BUSY_NOTICES: [&str; 2] = ["Exceeded MaxStartups", "Not allowed at this time"];
const BUSY_HINT: &str = "sshd does that while too many logins are under way (MaxStartups), or after failed ones from \
                         this address (PerSourcePenalties)";
const PORT_HINT: &str = "check that an SSH server listens on this port";
const ALGORITHM_HINT: &str =
    "allow one of the server's algorithms in ~/.ssh/config, or use a `command` hop with `ssh -W`";
/// russh refills at half the window, so this carries what OpenSSH's 2 MiB does. With 5 MiB or more, a download is a
/// quarter faster at best, but often makes sshd crawl for its first ten seconds.
const WINDOW: u32 = 4 << 20;

pub(crate) struct Session {
    pub handle: Handle<Client>,
    pub transport: Transport,
    pub server: Arc<ServerSaid>,
}

#[derive(Default)]
pub(crate) struct ServerSaid {
    /// Of its verified host key.
    pub fingerprint: OnceLock<String>,
    /// Its latest banner, until that has been shown.
    pub banner: Mutex<Option<String>>,
}

pub(crate) struct Client {
    verifier: Verifier,
    server: Arc<ServerSaid>,
}

#[derive(Debug)]
pub(crate) enum HandshakeError {
    HostKey(Objection),
    Protocol(russh::Error),
}

impl From<russh::Error> for HandshakeError {
    fn from(error: russh::Error) -> Self {
        Self::Protocol(error)
    }
}

impl client::Handler for Client {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        self.verifier.verify(key).await.map_err(HandshakeError::HostKey)?;
        self.server.fingerprint.get_or_init(|| fingerprint_of(key));
        Ok(true)
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut client::Session) -> Result<(), HandshakeError> {
        *lock(&self.server.banner) = Some(banner.to_owned());
        Ok(())
    }
}

pub(crate) enum NoSession {
    /// The server hung up before it greeted, as a busy sshd does.
    TurnedAway(Failure),
    /// Nothing came from the server.
    Silent(Failure),
    Objected(Objection),
}

/// Gives up when `deadline` returns.
pub(crate) async fn handshake(
    stream: Stream,
    verifier: Verifier,
    mut preferred: Preferred,
    deadline: impl Future<Output = ()>,
) -> Result<Session, NoSession> {
    verifier.prefer_known_kinds(&mut preferred);
    // russh's own least group is 3,072 bits, and OpenSSH's 2,048.
    let gex = GexParams::new(2048, 4096, 8192).unwrap_or_default();
    let config = client::Config { preferred, gex, window_size: WINDOW, channel_buffer_size: 16, ..Default::default() };

    let (transport, io) = Transport::over(stream);
    let server = Arc::<ServerSaid>::default();
    let connected = tokio::select! {
        connected = client::connect_stream(config.into(), io, Client { verifier, server: server.clone() }) => connected,
        () = deadline => Err(russh::Error::ConnectionTimeout.into()),
    };
    match connected {
        Ok(handle) => Ok(Session { handle, transport, server }),
        Err(HandshakeError::HostKey(objection)) => Err(NoSession::Objected(objection)),
        Err(HandshakeError::Protocol(error)) => Err(explain(&error, &transport)),
    }
}

fn explain(error: &russh::Error, transport: &Transport) -> NoSession {
    let refused = |failure| NoSession::Objected(Objection::Refused(failure));
    if let Some(failure) = transport.failure() {
        return refused(failure);
    }
    let message = format!("the SSH handshake failed: {error}");
    let hung_up = || Failure::unreachable("the server hung up before the SSH handshake");
    match (error, transport.first_bytes()) {
        (russh::Error::NoCommonAlgo { .. }, _) => refused(Failure::invalid(message).with_hint(ALGORITHM_HINT)),
        (russh::Error::ConnectionTimeout, None) => {
            NoSession::Silent(Failure::unreachable(message).with_hint(PORT_HINT))
        }
        (_, None) => NoSession::TurnedAway(hung_up().with_hint(format!("{BUSY_HINT}; otherwise {PORT_HINT}"))),
        (_, Some(first)) if BUSY_NOTICES.iter().any(|notice| first.starts_with(notice.as_bytes())) => {
            NoSession::TurnedAway(hung_up().with_hint(BUSY_HINT))
        }
        _ => refused(Failure::unreachable(message).with_hint(PORT_HINT)),
    }
}
