//! Offers keys and certificates, one at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::ipc;
use russh::client::AuthResult;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use russh::{AgentAuthError, SendError};
use tokio::time::Instant;

use super::{Effort, Login, connection_lost, has_hung_up, hung_up, is_accepted};
use crate::algorithms::{Accepted, is_too_short};
use crate::config::HostConfig;
use crate::identity::{AGENT_TIMEOUT, Identities, Identity, Signer};
use crate::keyring;
use crate::keyring::StoredKey;

/// An agent that takes longer than this may have waited for a touch or a click.
const UNATTENDED_SIGNATURE: Duration = Duration::from_millis(500);

pub(super) struct Keys {
    untried: VecDeque<Identity>,
    refused: Vec<Identity>,
    agent: Option<AgentClient<ipc::Stream>>,
    is_agent_bound: bool,
    accepted: Accepted,
}

impl Keys {
    pub(super) fn new(identities: Identities, config: &HostConfig) -> Result<Self, Failure> {
        let least_rsa_bits = config.number("requiredrsasize", 1024)?;
        let accepted = Accepted::by(config, "pubkeyacceptedalgorithms");
        let mut untried = VecDeque::from(identities.usable);
        untried.retain(|identity| {
            let Some(public) = &identity.public else { return true };
            !is_too_short(public, least_rsa_bits)
                && !allowed_hashes(identity, &public.algorithm(), &accepted).is_empty()
        });
        Ok(Self { untried, refused: Vec::new(), agent: identities.agent, is_agent_bound: false, accepted })
    }

    pub(super) fn are_left(&self) -> bool {
        !self.untried.is_empty()
    }

    /// A key that came too early for one step of a login may do for the next.
    pub(super) fn start_again(&mut self) {
        self.untried = self.refused.drain(..).chain(self.untried.drain(..)).collect();
    }

    /// `None` if the key could not be used after all.
    pub(super) async fn offer_next(&mut self, login: &mut Login<'_>) -> Result<Option<AuthResult>, Failure> {
        let Some(identity) = self.untried.pop_front() else { return Ok(None) };
        let reply = match &identity.signer {
            Signer::Key(key) => Some(self.sign_here(login, &identity, key.clone()).await?),
            Signer::Agent(held) => self.sign_in_agent(login, &identity, held).await?,
            Signer::Locked(key) => self.unlock_if_wanted(login, &identity, key).await?,
        };
        let Some(reply) = reply else { return Ok(None) };
        // sshd hangs up after too many refusals; with none before, it was the network.
        if has_hung_up(&reply) && login.attempts.refused.is_empty() {
            return Err(connection_lost());
        }
        if is_accepted(&reply) {
            tracing::debug!("the server accepted {}", identity.origin);
            login.attempts.accepted.push(identity.origin);
        } else {
            login.attempts.refused.push(identity.origin.clone());
            self.refused.push(identity);
        }
        Ok(Some(reply))
    }

    async fn sign_here(
        &self,
        login: &mut Login<'_>,
        identity: &Identity,
        key: Arc<PrivateKey>,
    ) -> Result<AuthResult, Failure> {
        let hash = self.hash_for(login, identity, &key.algorithm()).await;
        let key = PrivateKeyWithHashAlg::new(key, hash);
        let waiter = login.waiter();
        let user = login.config.user();
        let handle = &mut login.session.handle;
        let reply = match identity.certificate.clone() {
            Some(certificate) => waiter.wait(handle.authenticate_openssh_cert(user, key, certificate)).await?,
            None => waiter.wait(handle.authenticate_publickey_direct(user, key)).await?,
        };
        Ok(reply.unwrap_or_else(|_| hung_up()))
    }

    async fn sign_in_agent(
        &mut self,
        login: &mut Login<'_>,
        identity: &Identity,
        held: &AgentIdentity,
    ) -> Result<Option<AuthResult>, Failure> {
        let hash = self.hash_for(login, identity, &held.public_key().algorithm()).await;
        let Some(agent) = &mut self.agent else { return Ok(None) };
        if let Some(binding) = login.session.handle.agent_session_binding().filter(|_| !self.is_agent_bound) {
            // A key that is limited to some hosts needs this. Other agents than OpenSSH's refuse it, and sign anyway.
            let _ = tokio::time::timeout(AGENT_TIMEOUT, agent.bind_session(binding, false)).await;
            self.is_agent_bound = true;
        }
        let offered = Instant::now();
        match offer_with(login, identity, hash, &mut InAgent { agent, held }).await? {
            Ok(reply) => {
                if is_accepted(&reply) && offered.elapsed() > UNATTENDED_SIGNATURE {
                    login.effort = login.effort.max(Effort::Attended);
                }
                Ok(Some(reply))
            }
            Err(AgentAuthError::Send(_)) => Ok(Some(hung_up())),
            Err(AgentAuthError::Key(error)) => {
                let failure =
                    Failure::denied(format!("ssh-agent would not sign with a key that the server accepts: {error}"));
                login.attempts.unsigned.push(failure.with_hint("unlock the agent, or confirm when it asks"));
                Ok(None)
            }
        }
    }

    /// Asks for the passphrase only if the server would take the key, as far as that can be known beforehand.
    async fn unlock_if_wanted(
        &mut self,
        login: &mut Login<'_>,
        identity: &Identity,
        key: &StoredKey,
    ) -> Result<Option<AuthResult>, Failure> {
        if let Some(public) = &identity.public {
            let hash = self.hash_for(login, identity, &public.algorithm()).await;
            match offer_with(login, identity, hash, &mut Probe).await? {
                Ok(refusal) => return Ok(Some(refusal)),
                Err(Probed::HungUp) => return Ok(Some(hung_up())),
                Err(Probed::Wanted) => {}
            }
        }
        match keyring::unlock(key, login.prompter).await {
            Ok(private) => self.sign_here(login, identity, private).await.map(Some),
            Err(failure) => {
                self.untried.retain(|other| other.origin != identity.origin);
                login.attempts.unsigned.push(failure);
                Ok(None)
            }
        }
    }

    /// Without a named hash, an RSA key signs with SHA-1, which only an old server takes.
    async fn hash_for(&self, login: &Login<'_>, identity: &Identity, algorithm: &Algorithm) -> Option<HashAlg> {
        if !algorithm.clone().is_rsa() {
            return None;
        }
        let servers_best = login.session.handle.best_supported_rsa_hash().await.ok().flatten().flatten();
        let allowed = allowed_hashes(identity, algorithm, &self.accepted);
        if allowed.contains(&servers_best) { servers_best } else { allowed.first().copied().flatten() }
    }
}

/// The hashes that PubkeyAcceptedAlgorithms lets this key sign with, best first. Only RSA has a choice.
fn allowed_hashes(identity: &Identity, algorithm: &Algorithm, accepted: &Accepted) -> Vec<Option<HashAlg>> {
    let is_allowed = |algorithm: &Algorithm| match identity.certificate {
        Some(_) => {
            accepted.includes(&format!("{}-cert-v01@openssh.com", algorithm.as_str().trim_end_matches("@openssh.com")))
        }
        None => accepted.includes(algorithm.as_str()),
    };
    if algorithm.clone().is_rsa() {
        let hashes = [Some(HashAlg::Sha512), Some(HashAlg::Sha256), None];
        hashes.into_iter().filter(|&hash| is_allowed(&Algorithm::Rsa { hash })).collect()
    } else {
        is_allowed(algorithm).then_some(None).into_iter().collect()
    }
}

/// Shows the public half first. `signer` is called only if the server would take it.
async fn offer_with<S: russh::Signer>(
    login: &mut Login<'_>,
    identity: &Identity,
    hash: Option<HashAlg>,
    signer: &mut S,
) -> Result<Result<AuthResult, S::Error>, Failure> {
    let waiter = login.waiter();
    let user = login.config.user();
    let handle = &mut login.session.handle;
    match (identity.certificate.clone(), identity.public.clone()) {
        (Some(certificate), _) => {
            waiter.wait(handle.authenticate_certificate_with(user, certificate, hash, signer)).await
        }
        (None, Some(public)) => waiter.wait(handle.authenticate_publickey_with(user, public, hash, signer)).await,
        (None, None) => Err(Failure::invalid(format!("{} has no public key", identity.origin))),
    }
}

/// Signs with what the agent holds, which for a certificate from a file is the bare key.
struct InAgent<'a> {
    agent: &'a mut AgentClient<ipc::Stream>,
    held: &'a AgentIdentity,
}

impl russh::Signer for InAgent<'_> {
    type Error = AgentAuthError;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Self::Error> {
        self.agent.auth_sign(self.held, hash, data).await
    }
}

/// Signs nothing: being asked to is the answer.
struct Probe;

enum Probed {
    Wanted,
    HungUp,
}

impl From<SendError> for Probed {
    fn from(_: SendError) -> Self {
        Self::HungUp
    }
}

impl russh::Signer for Probe {
    type Error = Probed;

    async fn auth_sign(&mut self, _: &AgentIdentity, _: Option<HashAlg>, _: Vec<u8>) -> Result<Vec<u8>, Probed> {
        Err(Probed::Wanted)
    }
}
