//! Finds the keys to log in with: the hop's own, else ssh-agent's and the user's files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kreach_net::Failure;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Certificate, PrivateKey, PublicKey, decode_secret_key};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::UnixStream;

use super::{key_cost, key_text};
use crate::reference::read_file;
use crate::{Ui, lock};

const PASSPHRASE_TRIES: usize = 3;
const AGENT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// A private key's text, and where it came from.
#[derive(Clone)]
pub(super) struct StoredKey {
    pub origin: String,
    pub text: SecretString,
    pub path: Option<PathBuf>,
}

impl StoredKey {
    fn repaired(&self) -> Result<SecretString, Failure> {
        key_text::repair(self.text.expose_secret()).map_err(|problem| self.unusable(&problem))
    }

    fn unusable(&self, problem: &key_text::NotAKey) -> Failure {
        Failure::invalid(format!("{} {problem}", self.origin)).with_hint(problem.hint())
    }
}

/// Where to look.
#[derive(Default)]
pub(super) struct Sources {
    /// The hop's `key`. With one, no other key is offered.
    pub chosen: Option<StoredKey>,
    pub files: Vec<PathBuf>,
    pub certificates: Vec<PathBuf>,
    pub agent: Option<PathBuf>,
    /// IdentitiesOnly: use the agent only for the keys that `files` name.
    pub files_only: bool,
}

pub(super) enum Signer {
    Key(Arc<PrivateKey>),
    Agent(Box<PublicKey>),
}

pub(super) struct Identity {
    pub origin: String,
    pub signer: Signer,
    pub certificate: Option<Certificate>,
}

#[derive(Default)]
pub(super) struct Identities {
    pub ready: Vec<Identity>,
    /// Keys that need a passphrase.
    pub locked: Vec<StoredKey>,
    pub agent: Option<AgentClient<UnixStream>>,
}

/// Keys that the user has unlocked, so that a reconnect never has to ask.
#[derive(Default)]
pub(super) struct Keyring(Mutex<Vec<(SecretString, Arc<PrivateKey>)>>);

impl Keyring {
    pub(super) async fn gather(&self, sources: &Sources) -> Result<Identities, Failure> {
        let mut found = Identities::default();
        let mut in_agent = Vec::new();
        if let Some((agent, identities)) = ask_agent(sources).await {
            (found.agent, in_agent) = (Some(agent), identities);
        }
        let from_file = |path: &PathBuf| {
            Some(StoredKey {
                origin: path.display().to_string(),
                text: read_file(path).ok()?,
                path: Some(path.clone()),
            })
        };
        let stored = sources
            .chosen
            .clone()
            .map_or_else(|| sources.files.iter().filter_map(from_file).collect(), |key| vec![key]);
        for key in stored {
            let opened = self.open(&key);
            let public = opened.as_ref().ok().and_then(Option::as_ref).map(|key| key.public_key().clone());
            let public = public.or_else(|| public_half(&key));
            let is_twin = |other: &AgentIdentity| {
                public.as_ref().is_some_and(|key| key.key_data() == other.public_key().key_data())
            };
            let twins: Vec<_> = in_agent.extract_if(.., |other| is_twin(other)).collect();
            let signer = |private: &Option<Arc<PrivateKey>>| match private {
                Some(private) => Some(Signer::Key(private.clone())),
                None => public.clone().filter(|_| !twins.is_empty()).map(|key| Signer::Agent(key.into())),
            };
            let private = opened.clone().ok().flatten();
            if signer(&private).is_none() {
                match opened {
                    Ok(_) => found.locked.push(key),
                    Err(failure) if sources.chosen.is_some() => return Err(failure),
                    Err(failure) => tracing::debug!("skipping a key: {failure}"),
                }
                continue;
            }
            let mut certificates = certificates_for(&key, sources);
            certificates.extend(twins.iter().filter_map(certificate_of));
            certificates
                .retain(|certificate| public.as_ref().is_some_and(|key| key.key_data() == certificate.public_key()));
            certificates.dedup();
            for certificate in certificates.into_iter().map(Some).chain([None]) {
                found.ready.extend(signer(&private).map(|signer| Identity {
                    origin: key.origin.clone(),
                    signer,
                    certificate,
                }));
            }
        }
        if sources.chosen.is_none() && !sources.files_only {
            found.ready.extend(in_agent.iter().map(|identity| Identity {
                origin: "ssh-agent".to_owned(),
                signer: Signer::Agent(identity.public_key().into_owned().into()),
                certificate: certificate_of(identity),
            }));
        }
        Ok(found)
    }

    /// `None` if the key needs a passphrase that has not been given.
    fn open(&self, key: &StoredKey) -> Result<Option<Arc<PrivateKey>>, Failure> {
        let text = key.text.expose_secret();
        if let Some((_, private)) = lock(&self.0).iter().find(|(unlocked, _)| unlocked.expose_secret() == text) {
            return Ok(Some(private.clone()));
        }
        let repaired = key.repaired()?;
        let text = repaired.expose_secret();
        if key_cost::is_too_costly(text) {
            return Err(Failure::invalid(format!("{} asks for more than 1 GiB of scrypt work to unlock", key.origin))
                .with_hint("encrypt it again with `openssl pkcs8 -topk8 -scrypt`"));
        }
        match decode_secret_key(text, None) {
            Ok(private) if private.algorithm().as_str().starts_with("sk-") => {
                Err(Failure::invalid(format!("{} is a hardware key", key.origin))
                    .with_hint("add it to ssh-agent with ssh-add"))
            }
            Ok(private) => Ok(Some(private.into())),
            Err(russh::keys::Error::KeyIsEncrypted) => Ok(None),
            Err(_) if text.contains("ENCRYPTED") => Ok(None),
            Err(_) => Err(key.unusable(&key_text::NotAKey::Damaged)),
        }
    }

    /// Asks for a key's passphrase. An empty answer skips the key.
    pub(super) async fn unlock(&self, key: &StoredKey, ui: &dyn Ui) -> Result<(), Failure> {
        let mut prompt = format!("Passphrase for {}: ", key.origin);
        for _ in 0..PASSPHRASE_TRIES {
            let Some(passphrase) = ui.passphrase(&prompt).await.filter(|typed| !typed.expose_secret().is_empty())
            else {
                return Err(Failure::denied(format!("{} needs a passphrase", key.origin))
                    .with_hint("add the key to ssh-agent with ssh-add, or run kreach on a terminal"));
            };
            // Deriving the key can take seconds, in which other routes must keep answering.
            let text = key.repaired()?;
            let decode = move || decode_secret_key(text.expose_secret(), Some(passphrase.expose_secret()));
            if let Ok(Ok(private)) = tokio::task::spawn_blocking(decode).await {
                lock(&self.0).push((key.text.clone(), private.into()));
                return Ok(());
            }
            prompt = format!("Wrong passphrase. Passphrase for {}: ", key.origin);
        }
        Err(Failure::denied(format!("the passphrase for {} is wrong", key.origin)).with_hint("run the command again"))
    }
}

async fn ask_agent(sources: &Sources) -> Option<(AgentClient<UnixStream>, Vec<AgentIdentity>)> {
    let ask = async {
        let mut agent = AgentClient::connect_uds(sources.agent.as_ref()?).await.ok()?;
        let identities = agent.request_identities().await.ok()?;
        Some((agent, identities))
    };
    tokio::time::timeout(AGENT_TIMEOUT, ask).await.ok()?
}

/// What can be known of a key without its passphrase. IdentityFile may also name a public key, to pick from the agent.
fn public_half(key: &StoredKey) -> Option<PublicKey> {
    let text = key.text.expose_secret();
    let private = key.repaired().ok().and_then(|text| PrivateKey::from_openssh(text.expose_secret()).ok());
    let embedded = private.map(|private| private.public_key().clone());
    let beside = || read_public(&with_suffix(key.path.as_ref()?, ".pub"));
    embedded.or_else(|| PublicKey::from_openssh(text.trim()).ok()).or_else(beside)
}

fn certificates_for(key: &StoredKey, sources: &Sources) -> Vec<Certificate> {
    let beside = key.path.as_ref().map(|path| with_suffix(path, "-cert.pub"));
    sources.certificates.iter().chain(&beside).filter_map(|path| read_public(path)).collect()
}

/// A public key or a certificate.
fn read_public<T: std::str::FromStr>(path: &Path) -> Option<T> {
    read_file(path).ok()?.expose_secret().trim().parse().ok()
}

fn certificate_of(identity: &AgentIdentity) -> Option<Certificate> {
    match identity {
        AgentIdentity::Certificate { certificate, .. } => Some(certificate.clone()),
        AgentIdentity::PublicKey { .. } => None,
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
