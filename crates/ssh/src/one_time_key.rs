//! A key that is made for one run, and exists only in memory.

use kreach_net::Failure;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;

use super::keyring::StoredKey;

pub(crate) struct OneTimeKey {
    pub private: StoredKey,
    /// As a line of authorized_keys.
    pub public: String,
}

impl OneTimeKey {
    pub(crate) fn generate() -> Result<Self, Failure> {
        let failed = |cause: &dyn std::fmt::Display| Failure::invalid(format!("cannot make an SSH key: {cause}"));
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|error| failed(&error))?;
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        let text = key.to_openssh(LineEnding::LF).map_err(|error| failed(&error))?;
        let private = StoredKey { origin: "a one-time key".to_owned(), text: text.as_str().into(), path: None };
        Ok(Self { private, public: key.public_key().to_string() })
    }
}
