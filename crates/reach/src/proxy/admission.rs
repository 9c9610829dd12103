//! Who may use the proxy: the holder of this run's password, or a program of the same user.

use std::io;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpStream;

/// How a client must be treated when something fails.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ClientKind {
    /// It reports a failure, so it may be shown one.
    #[default]
    Ordinary,
    /// One of Terraform's providers, which takes any failure to mean that a release is gone. It gets only new
    /// connections, waits for a target that refuses, and is stopped before it sees a failure.
    Terraform,
}

impl ClientKind {
    pub(crate) fn terraform_if(is_terraform: bool) -> Self {
        if is_terraform { Self::Terraform } else { Self::Ordinary }
    }
}

/// What a client's proxy user name says about it. It grants nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Client {
    pub kind: ClientKind,
    /// The position of the cluster that it means, for when two have the same private address.
    pub cluster: Option<usize>,
}

impl From<ClientKind> for Client {
    fn from(kind: ClientKind) -> Self {
        Self { kind, cluster: None }
    }
}

impl Client {
    pub(crate) fn is_terraform(self) -> bool {
        self.kind == ClientKind::Terraform
    }

    pub(crate) fn user_name(self) -> String {
        let role = if self.is_terraform() { "terraform" } else { "kreach" };
        self.cluster.map_or_else(|| role.to_owned(), |index| format!("{role}-{index}"))
    }

    fn named(user: &[u8]) -> Self {
        let user = String::from_utf8_lossy(user);
        let (role, index) = user.split_once('-').unwrap_or((&user, ""));
        Self { kind: ClientKind::terraform_if(role == "terraform"), cluster: index.parse().ok() }
    }
}

pub(crate) struct Password(SecretString);

impl From<SecretString> for Password {
    fn from(secret: SecretString) -> Self {
        Self(secret)
    }
}

impl From<Password> for SecretString {
    fn from(password: Password) -> Self {
        password.0
    }
}

impl Password {
    pub(crate) fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        // The kernel's generator is used because aws-lc's takes time to seed.
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(hex::encode(bytes).into()))
    }

    pub(crate) fn url(&self, client: Client, port: u16) -> SecretString {
        format!("http://{}:{}@127.0.0.1:{port}", client.user_name(), self.0.expose_secret()).into()
    }

    pub(super) fn admit(&self, user: &[u8], password: &[u8], socket: &TcpStream) -> Option<Client> {
        let knows = verify_slices_are_equal(self.0.expose_secret().as_bytes(), password).is_ok();
        (knows || kreach_os::socket::is_same_user(socket)).then(|| Client::named(user))
    }
}
