//! Opens private keys, and keeps those that the user has unlocked, so that no reconnect or other cluster asks again.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use kreach_net::Failure;
use kreach_os::lock;
use russh::keys::{PrivateKey, decode_secret_key};
use secrecy::{ExposeSecret, SecretString};

use super::prompt::Prompter;
use super::{key_cost, key_text};

const PASSPHRASE_TRIES: usize = 3;

/// Each with the text that it was opened from.
static UNLOCKED: Mutex<Vec<(SecretString, Arc<PrivateKey>)>> = Mutex::new(Vec::new());

/// A private key's text, and where it came from.
#[derive(Clone)]
pub(crate) struct StoredKey {
    pub origin: String,
    pub text: SecretString,
    pub path: Option<PathBuf>,
}

impl StoredKey {
    pub(crate) fn repaired(&self) -> Result<SecretString, Failure> {
        key_text::repair(self.text.expose_secret()).map_err(|problem| self.unusable(&problem))
    }

    fn unusable(&self, problem: &key_text::NotAKey) -> Failure {
        Failure::invalid(format!("{} {problem}", self.origin)).with_hint(problem.hint())
    }

    fn unlocked(&self) -> Option<Arc<PrivateKey>> {
        let unlocked = lock(&UNLOCKED);
        let found = unlocked.iter().find(|(text, _)| text.expose_secret() == self.text.expose_secret());
        found.map(|(_, private)| private.clone())
    }
}

/// `None` if the key needs a passphrase that has not been given.
pub(crate) fn open(key: &StoredKey) -> Result<Option<Arc<PrivateKey>>, Failure> {
    if let Some(private) = key.unlocked() {
        return Ok(Some(private));
    }
    let repaired = key.repaired()?;
    let text = repaired.expose_secret();
    if key_cost::is_too_costly(text) {
        return Err(Failure::invalid(format!("{} asks for more than 1 GiB of scrypt work to unlock", key.origin))
            .with_hint("encrypt it again with `openssl pkcs8 -topk8 -scrypt`"));
    }
    if PrivateKey::from_openssh(text).is_ok_and(|private| private.algorithm().as_str().starts_with("sk-")) {
        return Err(
            Failure::invalid(format!("{} is a hardware key", key.origin)).with_hint("add it to ssh-agent with ssh-add")
        );
    }
    match decode_secret_key(text, None) {
        Ok(private) => Ok(Some(private.into())),
        Err(russh::keys::Error::KeyIsEncrypted) => Ok(None),
        Err(_) if text.contains("ENCRYPTED") => Ok(None),
        Err(_) => Err(key.unusable(&key_text::NotAKey::Damaged)),
    }
}

/// Asks for a key's passphrase. An empty answer skips the key.
pub(crate) async fn unlock(key: &StoredKey, prompter: Prompter<'_>) -> Result<Arc<PrivateKey>, Failure> {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    if let Some(private) = key.unlocked() {
        return Ok(private);
    }
    let mut prompt = format!("Passphrase for {}: ", key.origin);
    for _ in 0..prompter.tries(PASSPHRASE_TRIES) {
        let Some(passphrase) = prompter.ask(&prompt, false).await.filter(|typed| !typed.expose_secret().is_empty())
        else {
            return Err(Failure::denied(format!("{} needs a passphrase", key.origin))
                .with_hint(format!("add the key to ssh-agent with ssh-add, or {}", prompter.how_to_be_asked())));
        };
        // Deriving the key can take seconds, in which other routes must keep answering.
        let text = key.repaired()?;
        let decode = move || decode_secret_key(text.expose_secret(), Some(passphrase.expose_secret()));
        if let Ok(Ok(private)) = tokio::task::spawn_blocking(decode).await {
            let private = Arc::new(private);
            lock(&UNLOCKED).push((key.text.clone(), private.clone()));
            return Ok(private);
        }
        prompt = format!("Wrong passphrase. Passphrase for {}: ", key.origin);
    }
    Err(Failure::denied(format!("the passphrase for {} is wrong", key.origin)).with_hint("run the command again"))
}
