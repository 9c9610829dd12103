//! Finds the keys and certificates to log in with: the hop's own, else the user's files and ssh-agent's.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::ipc;
use kreach_values::read_file;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Certificate, PrivateKey, PublicKey};
use secrecy::ExposeSecret;

use super::config::HostConfig;
use super::keyring::{self, StoredKey};

/// The origin of a key that no file names.
const AGENT: &str = "ssh-agent";
pub(crate) const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_KEYS: [&str; 5] =
    ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa", "~/.ssh/id_ed25519_sk", "~/.ssh/id_ecdsa_sk"];

/// Where to look.
pub(crate) struct Sources {
    /// The hop's `key`. With one, no other key is offered.
    pub chosen: Option<StoredKey>,
    pub files: Vec<PathBuf>,
    pub certificates: Vec<PathBuf>,
    /// The first that holds a key is used.
    pub agents: Vec<PathBuf>,
    /// IdentitiesOnly: use the agent only for the keys that the files name.
    pub files_only: bool,
}

impl Sources {
    pub(crate) fn new(config: &HostConfig, chosen: Option<StoredKey>) -> Result<Self, Failure> {
        let variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
        let named = config.line("identityagent");
        let usual = if named.is_none() { ipc::usual_ssh_agents() } else { Vec::new() };
        let agent = match named {
            None => variable("SSH_AUTH_SOCK"),
            Some(line) if line.is_none() => None,
            Some(line) if line.value() == "SSH_AUTH_SOCK" => variable("SSH_AUTH_SOCK"),
            Some(line) => match line.value().strip_prefix('$').filter(|name| !name.starts_with('{')) {
                Some(name) => variable(name),
                None => Some(config.path(line, line.value())?),
            },
        };
        Ok(Self {
            files: if chosen.is_some() { Vec::new() } else { config.files("identityfile", &DEFAULT_KEYS)? },
            chosen,
            certificates: config.files("certificatefile", &[])?,
            agents: agent.into_iter().chain(usual).collect(),
            files_only: config.flag("identitiesonly", false)?,
        })
    }
}

#[derive(Clone)]
pub(crate) enum Signer {
    Key(Arc<PrivateKey>),
    Agent(Box<AgentIdentity>),
    /// It needs a passphrase.
    Locked(StoredKey),
}

#[derive(Clone)]
pub(crate) struct Identity {
    pub origin: String,
    pub signer: Signer,
    /// `None` for a locked key in a format that hides it.
    pub public: Option<PublicKey>,
    pub certificate: Option<Certificate>,
}

#[derive(Default)]
pub(crate) struct Identities {
    /// In the order to offer them.
    pub usable: Vec<Identity>,
    /// Why each other file was passed over.
    pub unusable: Vec<Failure>,
    pub agent: Option<AgentClient<ipc::Stream>>,
}

pub(crate) async fn gather(sources: &Sources) -> Result<Identities, Failure> {
    let mut found = Identities::default();
    let mut in_agent = Vec::new();
    for address in &sources.agents {
        if in_agent.is_empty()
            && let Some((agent, identities)) = ask_agent(address).await
        {
            found.agent = Some(agent);
            in_agent = identities;
        }
    }
    let configured: Vec<Certificate> = sources.certificates.iter().filter_map(|path| read_public(path)).collect();
    // IdentityFile may name a certificate too.
    let among_keys = sources.files.iter().filter_map(|path| read_public(path));
    let named: Vec<Certificate> = configured.iter().cloned().chain(among_keys).collect();

    let mut keys = Vec::new();
    for stored in sources.chosen.clone().into_iter().chain(sources.files.iter().filter_map(|path| read_key(path))) {
        match key_from(&stored, &in_agent) {
            Ok(key) => keys.push((key, certificate_beside(&stored))),
            Err(failure) if sources.chosen.is_some() => return Err(failure),
            Err(failure) => found.unusable.push(failure),
        }
    }
    if sources.chosen.is_none() {
        for held in &in_agent {
            let public = held.public_key();
            let is_named = named.iter().any(|certificate| certificate.public_key() == public.key_data());
            let is_listed =
                keys.iter().any(|(key, _)| key.public.as_ref().is_some_and(|key| key.key_data() == public.key_data()));
            if (is_named || !sources.files_only) && !is_listed {
                keys.push((from_agent(AGENT, held), None));
            }
        }
    }
    for (key, beside) in keys {
        let mut certificates: Vec<Certificate> = Vec::new();
        for certificate in named.iter().chain(&beside).chain(in_agent.iter().filter_map(certificate_of)) {
            let is_for_key = key.public.as_ref().is_some_and(|public| public.key_data() == certificate.public_key());
            if is_for_key && !certificates.contains(certificate) {
                certificates.push(certificate.clone());
            }
        }
        let certified =
            certificates.into_iter().map(|certificate| Identity { certificate: Some(certificate), ..key.clone() });
        found.usable.extend(certified.chain([key.clone()]));
    }
    found.usable.sort_by_key(|identity| Precedence::of(identity, &configured, &in_agent));
    Ok(found)
}

/// The order in which keys are offered. It is ssh's, since the key may decide what the login is allowed to do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    CertificateFile,
    FileInAgent,
    File,
    /// ssh offers these before files, and so a full agent uses up the server's MaxAuthTries.
    AgentOnly,
    /// Nobody is asked for a passphrase while another key may do.
    Locked,
}

impl Precedence {
    fn of(identity: &Identity, configured: &[Certificate], in_agent: &[AgentIdentity]) -> Self {
        let is_held = |key: &PublicKey| in_agent.iter().any(|held| held.public_key().key_data() == key.key_data());
        if matches!(identity.signer, Signer::Locked(_)) {
            Self::Locked
        } else if identity.certificate.as_ref().is_some_and(|certificate| configured.contains(certificate)) {
            Self::CertificateFile
        } else if identity.origin == AGENT {
            Self::AgentOnly
        } else if identity.public.as_ref().is_some_and(is_held) {
            Self::FileInAgent
        } else {
            Self::File
        }
    }
}

/// A key that cannot be opened here may still be in the agent.
fn key_from(stored: &StoredKey, in_agent: &[AgentIdentity]) -> Result<Identity, Failure> {
    let identity = |signer, public| Identity { origin: stored.origin.clone(), signer, public, certificate: None };
    let opened = keyring::open(stored);
    if let Ok(Some(private)) = opened {
        return Ok(identity(Signer::Key(private.clone()), Some(private.public_key().clone())));
    }
    let public = public_half(stored);
    let is_twin =
        |held: &&AgentIdentity| public.as_ref().is_some_and(|key| key.key_data() == held.public_key().key_data());
    match in_agent.iter().find(is_twin) {
        Some(held) => Ok(from_agent(&stored.origin, held)),
        None => opened.map(|_| identity(Signer::Locked(stored.clone()), public)),
    }
}

fn from_agent(origin: &str, held: &AgentIdentity) -> Identity {
    let public = Some(held.public_key().into_owned());
    Identity { origin: origin.to_owned(), signer: Signer::Agent(held.clone().into()), public, certificate: None }
}

async fn ask_agent(address: &Path) -> Option<(AgentClient<ipc::Stream>, Vec<AgentIdentity>)> {
    let ask = async {
        let mut agent = AgentClient::connect(ipc::connect(address).await.ok()?);
        let identities = agent.request_identities().await.ok()?;
        Some((agent, identities))
    };
    tokio::time::timeout(AGENT_TIMEOUT, ask).await.ok()?
}

/// With only `KEY.pub` on disk, that picks the key from the agent. A certificate stands for the key beside it.
fn read_key(path: &Path) -> Option<StoredKey> {
    let path = path.to_str().and_then(|path| path.strip_suffix("-cert.pub")).map_or(path, Path::new);
    let text = read_file(path).or_else(|_| read_file(&with_suffix(path, ".pub"))).ok()?;
    Some(StoredKey { origin: path.display().to_string(), text, path: Some(path.to_owned()) })
}

/// What can be known of a key without its passphrase.
fn public_half(key: &StoredKey) -> Option<PublicKey> {
    let text = key.text.expose_secret();
    let private = key.repaired().ok().and_then(|text| PrivateKey::from_openssh(text.expose_secret()).ok());
    let embedded = private.map(|private| private.public_key().clone());
    let beside = || read_public(&with_suffix(key.path.as_ref()?, ".pub"));
    embedded.or_else(|| PublicKey::from_openssh(text.trim()).ok()).or_else(beside)
}

fn certificate_beside(key: &StoredKey) -> Option<Certificate> {
    let path = key.path.as_ref()?;
    ["-cert.pub", "-cert"].iter().find_map(|suffix| read_public(&with_suffix(path, suffix)))
}

/// A public key or a certificate.
fn read_public<T: std::str::FromStr>(path: &Path) -> Option<T> {
    read_file(path).ok()?.expose_secret().trim().parse().ok()
}

fn certificate_of(identity: &AgentIdentity) -> Option<&Certificate> {
    match identity {
        AgentIdentity::Certificate { certificate, .. } => Some(certificate),
        AgentIdentity::PublicKey { .. } => None,
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
