//! The SSH handshake and public-key authentication, over a stream that is already open.

use std::borrow::Cow;
use std::time::Duration;

use kreach_net::{Failure, Stream};
use russh::client::{self, Handle};
use russh::keys::{PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{Preferred, cipher};
use tokio::time::{Instant, timeout};

use super::host_key::{Objection, Verifier};
use super::identity::{Identities, Identity, Signer};
use super::transport::Transport;

/// What sshd sends in place of its greeting, before and since OpenSSH 9.8.
const BUSY_NOTICES: [&str; 2] = ["Exceeded MaxStartups", "Not allowed at this time"];
const BUSY_HINT: &str = "sshd does that while too many logins are under way (MaxStartups), or after failed ones from \
                         this address (PerSourcePenalties)";
const PORT_HINT: &str = "check that an SSH server listens on this port";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// Long enough to touch a hardware key or approve an agent's dialog.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// An agent that takes longer than this may have waited for a touch or a click.
const UNATTENDED_LOGIN: Duration = Duration::from_millis(500);
/// russh refills at half the window, so this carries what OpenSSH's 2 MiB does. With 5 MiB or more, a download is a
/// quarter faster at best, but often makes sshd crawl for its first ten seconds.
const WINDOW: u32 = 4 << 20;

pub(super) struct Session {
    pub handle: Handle<Client>,
    pub transport: Transport,
}

pub(super) struct Client(Verifier);

#[derive(Debug)]
pub(super) enum HandshakeError {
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
        self.0.verify(key).map(|()| true).map_err(HandshakeError::HostKey)
    }
}

pub(super) enum NoSession {
    /// The server hung up before it greeted, as a busy sshd does.
    TurnedAway(Failure),
    /// Nothing came from the server.
    Silent(Failure),
    Objected(Objection),
}

pub(super) async fn handshake(stream: Stream, verifier: Verifier) -> Result<Session, NoSession> {
    let mut preferred = Preferred::default();
    // AES-GCM costs half the CPU of ChaCha20 on any recent processor.
    let mut ciphers = preferred.cipher.to_vec();
    ciphers.sort_by_key(|name| ![cipher::AES_128_GCM, cipher::AES_256_GCM].contains(name));
    preferred.cipher = Cow::Owned(ciphers);
    verifier.prefer_known_kinds(&mut preferred);
    let config = client::Config { preferred, window_size: WINDOW, channel_buffer_size: 16, ..Default::default() };

    let (transport, io) = Transport::over(stream);
    let error = match timeout(HANDSHAKE_TIMEOUT, client::connect_stream(config.into(), io, Client(verifier))).await {
        Ok(Ok(handle)) => return Ok(Session { handle, transport }),
        Ok(Err(HandshakeError::HostKey(objection))) => return Err(NoSession::Objected(objection)),
        Ok(Err(HandshakeError::Protocol(error))) => error,
        Err(_) => russh::Error::ConnectionTimeout,
    };
    Err(explain(&error, &transport))
}

fn explain(error: &russh::Error, transport: &Transport) -> NoSession {
    let refused = |failure| NoSession::Objected(Objection::Refused(failure));
    if let Some(failure) = transport.failure() {
        return refused(failure);
    }
    let message = format!("the SSH handshake failed: {error}");
    let hung_up = || Failure::unreachable("the server hung up before the SSH handshake");
    match (error, transport.first_bytes()) {
        (russh::Error::NoCommonAlgo { .. }, _) => {
            refused(Failure::invalid(message).with_hint("use a `command` hop with `ssh -W`"))
        }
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

impl Session {
    /// Returns whether it was done without the user's help.
    pub(super) async fn log_in(&mut self, user: &str, identities: &mut Identities) -> Result<bool, Failure> {
        let mut tried: Vec<&str> = Vec::new();
        for identity in &identities.ready {
            let (offered, in_memory) = (Instant::now(), matches!(identity.signer, Signer::Key(_)));
            match timeout(LOGIN_TIMEOUT, self.offer(user, identity, identities.agent.as_mut())).await {
                Ok(true) => return Ok(in_memory || offered.elapsed() < UNATTENDED_LOGIN),
                // sshd hangs up after too many refusals; with none before, it was the network.
                Ok(false) if self.handle.is_closed() && !tried.is_empty() => break,
                Ok(false) if !self.handle.is_closed() => tried.push(&identity.origin),
                _ => return Err(Failure::unreachable("the connection was lost during the SSH login")),
            }
        }
        tried.dedup();
        Err(Failure::denied(format!("the server refused the login as {user} with: {}", tried.join(", ")))
            .with_hint("check the user, and that the key is in their authorized_keys; `key` chooses one key"))
    }

    async fn offer(
        &mut self,
        user: &str,
        identity: &Identity,
        agent: Option<&mut russh::keys::agent::client::AgentClient<tokio::net::UnixStream>>,
    ) -> bool {
        let algorithm = match &identity.signer {
            Signer::Key(key) => key.algorithm(),
            Signer::Agent(key) => key.algorithm(),
        };
        // Without a named hash, an RSA key signs with SHA-1, which sshd refuses.
        let hash = if algorithm.is_rsa() {
            self.handle.best_supported_rsa_hash().await.ok().flatten().flatten()
        } else {
            None
        };
        let handle = &mut self.handle;
        let outcome = match (&identity.signer, identity.certificate.clone(), agent) {
            (Signer::Key(key), None, _) => {
                handle.authenticate_publickey_direct(user, PrivateKeyWithHashAlg::new(key.clone(), hash)).await.ok()
            }
            (Signer::Key(key), Some(certificate), _) => handle
                .authenticate_openssh_cert(user, PrivateKeyWithHashAlg::new(key.clone(), hash), certificate)
                .await
                .ok(),
            (Signer::Agent(key), None, Some(agent)) => {
                handle.authenticate_publickey_with(user, (**key).clone(), hash, agent).await.ok()
            }
            (Signer::Agent(_), Some(certificate), Some(agent)) => {
                handle.authenticate_certificate_with(user, certificate, hash, agent).await.ok()
            }
            (Signer::Agent(_), _, None) => None,
        };
        outcome.is_some_and(|outcome| outcome.success())
    }
}
