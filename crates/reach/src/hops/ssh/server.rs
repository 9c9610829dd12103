//! Works out which server an `ssh` hop means and how to get there, then verifies it and logs in.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use kreach_net::{Backoff, Dial, Failure, FailureKind, Stream, Target};
use russh::keys::PublicKey;
use tokio::sync::OnceCell;

use super::SshSpec;
use super::config::{HostConfig, local_user};
use super::host_key::{Objection, Record, Verifier};
use super::identity::{Identities, Keyring, Sources, StoredKey};
use super::link::SshLink;
use super::login::{NoSession, Session, handshake};
use super::turns::{Destination, Turn};
use crate::hops::{Hop, HopContext, command};
use crate::reference::Value;
use crate::route::{Connect, Healing, Link};
use crate::spec::parse_port;
use crate::{lock, paths};

const DEFAULT_KEYS: [&str; 3] = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"];
const DEFAULT_KNOWN_HOSTS: [&str; 2] = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];
const SYSTEM_KNOWN_HOSTS: &str = "/etc/ssh/ssh_known_hosts";
const DEEPEST_JUMP: usize = 8;
/// Connections to a server that hangs up before it greets: about five seconds' worth. None of them is a login.
const TRIES_WHILE_BUSY: usize = 7;

pub(super) struct Ssh {
    spec: SshSpec,
    hop: HopContext,
    keyring: Keyring,
    /// Host keys accepted in this run, by name, since known_hosts may be /dev/null or read-only.
    adopted: Mutex<HashMap<String, PublicKey>>,
    /// The hops that ProxyJump adds.
    jumps: OnceCell<Vec<Healing>>,
    depth: usize,
}

/// A server with kreach.yaml and ~/.ssh/config applied, in that order.
struct Server {
    alias: String,
    target: Target,
    user: String,
    config: HostConfig,
}

#[async_trait]
impl Connect for Ssh {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let (context, resolver) = (&self.hop.context, &self.hop.context.resolver);
        let (server, chosen, pinned) =
            tokio::try_join!(self.server(), self.chosen_key(), resolver.optional(self.spec.host_key.as_ref()))?;
        let sources = server.key_sources(chosen);
        let mut identities = self.keyring.gather(&sources).await?;
        // Questions are asked between connections, so that no handshake's deadline runs while the user thinks.
        loop {
            let refusal = if identities.ready.is_empty() {
                None
            } else {
                let turn = Turn::at(self.destination(&server)).await;
                let mut session = self.verified_session(&server, pinned.as_deref()).await?;
                match session.log_in(&server.user, &mut identities).await {
                    Ok(unaided) => {
                        turn.logged_in();
                        // A program that carries the session may ask for a password of its own each time.
                        return Ok(Arc::new(SshLink::new(session, unaided && context.programs.is_empty())));
                    }
                    Err(failure) if failure.kind == FailureKind::Denied => Some(failure),
                    Err(failure) => return Err(failure),
                }
            };
            let Identities { locked, .. } = identities;
            let Some(key) = locked.into_iter().next() else { return Err(refusal.unwrap_or_else(no_key)) };
            self.keyring.unlock(&key, context.turn_to_ask().await).await.map_err(|failure| match refusal {
                Some(refusal) => Failure { message: format!("{}; {}", refusal.message, failure.message), ..failure },
                None => failure,
            })?;
            identities = self.keyring.gather(&sources).await?;
            identities.ready.retain(|identity| identity.origin == key.origin);
        }
    }

    fn leads_anywhere(&self) -> bool {
        true
    }

    async fn close(&self) {
        for jump in self.jumps.get().into_iter().flatten().rev() {
            jump.close().await;
        }
    }
}

fn no_key() -> Failure {
    Failure::denied("no SSH key was found").with_hint("give the hop a `key`, or add one to ssh-agent with ssh-add")
}

impl Ssh {
    pub(super) fn new(spec: SshSpec, hop: HopContext) -> Self {
        Self { spec, hop, keyring: Keyring::default(), adopted: Mutex::default(), jumps: OnceCell::new(), depth: 0 }
    }

    async fn server(&self) -> Result<Server, Failure> {
        let (spec, resolver) = (&self.spec, &self.hop.context.resolver);
        let (alias, port, user) = tokio::try_join!(
            resolver.optional(spec.host.as_ref()),
            resolver.optional(spec.port.as_ref()),
            resolver.optional(spec.user.as_ref()),
        )?;
        let folder = paths::home().join(".ssh");
        // A hop with no host takes only the lines that apply to every host.
        let config = HostConfig::load(&folder, alias.as_deref().unwrap_or_default(), user.as_deref())?;
        let port = port.or_else(|| config.first("port")).map_or(Ok(22), |port| parse_port(&port))?;
        let host = if alias.is_some() { config.host_name() } else { "localhost".to_owned() };
        Ok(Server { alias: alias.unwrap_or_default(), target: Target::new(&host, port)?, user: config.user(), config })
    }

    fn destination(&self, server: &Server) -> Destination {
        let hop_before = self.hop.before.as_ref().map(|before| before.step().to_owned());
        Destination { target: server.target.clone(), hop_before, jump_depth: self.depth }
    }

    async fn chosen_key(&self) -> Result<Option<StoredKey>, Failure> {
        let (Some(key), resolver) = (&self.spec.key, &self.hop.context.resolver) else { return Ok(None) };
        let origin = match key {
            Value::Reference(reference) => reference.to_string(),
            Value::Text(_) => "the hop's `key`".to_owned(),
        };
        Ok(Some(StoredKey { origin, text: resolver.key(key).await?, path: resolver.path_of(key) }))
    }

    async fn verified_session(&self, server: &Server, pinned: Option<&str>) -> Result<Session, Failure> {
        // The hop before knows which machine it ends on only once it has connected.
        let mut stream = self.open(server).await?;
        let record = self.record(server).await?;
        let (name, adopted) = (record.name.clone(), lock(&self.adopted).get(&record.name).cloned());
        let mut verifier = Verifier::new(record, pinned)?.also_knowing(adopted);
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        let mut tries = 0;
        loop {
            tries += 1;
            match handshake(stream, verifier.clone()).await {
                Ok(session) => return Ok(session),
                // A program that carries the connection is not started again unasked, since it may log in somewhere.
                Err(NoSession::TurnedAway(_)) if tries < TRIES_WHILE_BUSY && !self.runs_a_program(server) => {
                    tracing::debug!("{} turned the connection away", server.target);
                    backoff.wait().await;
                }
                Err(NoSession::Silent(failure)) => {
                    let hint = self.hop.before.as_ref().and_then(Healing::silent_target_hint);
                    return Err(Failure { hint: hint.map(str::to_owned).or(failure.hint.clone()), ..failure });
                }
                Err(NoSession::TurnedAway(failure) | NoSession::Objected(Objection::Refused(failure))) => {
                    return Err(failure);
                }
                Err(NoSession::Objected(Objection::Unknown(key))) => {
                    verifier.adopt(&key, self.hop.context.turn_to_ask().await).await?;
                    lock(&self.adopted).insert(name.clone(), (*key).clone());
                    verifier = verifier.also_knowing(Some(*key));
                }
            }
            stream = self.open(server).await?;
        }
    }

    fn runs_a_program(&self, server: &Server) -> bool {
        match &self.hop.before {
            Some(before) => before.runs_a_program(),
            None => server.config.raw("proxycommand").is_some(),
        }
    }

    async fn record(&self, server: &Server) -> Result<Record, Failure> {
        let machine = match &self.hop.before {
            Some(before) if self.spec.host.is_none() || server.target.is_loopback() => before.machine().await?,
            _ => None,
        };
        let alias = machine.clone().or_else(|| server.config.first("hostkeyalias"));
        let principal = alias.clone().unwrap_or_else(|| server.target.host().to_owned()).to_lowercase();
        let name = match server.target.port() {
            port if port == 22 || alias.is_some() => principal.replace(|c: char| c.is_whitespace() || c == ',', "_"),
            port => format!("[{principal}]:{port}"),
        };
        let mut files: Vec<_> = machine.iter().map(|_| paths::state_folder().join("known_hosts")).collect();
        files.extend(server.files(server.config.words("userknownhostsfile"), &DEFAULT_KNOWN_HOSTS));
        files.push(SYSTEM_KNOWN_HOSTS.into());
        Ok(Record { name, principal, files, trust_first_use: machine.is_some() })
    }

    /// ProxyJump and ProxyCommand say how to get there from this machine, so they apply only to a first hop.
    async fn open(&self, server: &Server) -> Result<Stream, Failure> {
        let first = self.hop.before.is_none();
        if let Some(line) = server.config.raw("proxycommand").filter(|_| first) {
            if !server.user.chars().all(|c| c.is_alphanumeric() || "-._@".contains(c)) || server.user.starts_with('-') {
                return Err(Failure::invalid("this user name is not safe to put in a ProxyCommand"));
            }
            self.hop.context.turn_to_ask().await;
            return command::start(
                tokio::process::Command::new("/bin/sh").arg("-c").arg(format!("exec {}", server.fill(line))),
                &self.hop.context.programs,
                std::convert::identity,
            );
        }
        let jumps = match server.config.first("proxyjump").filter(|_| first) {
            Some(list) => &self.jumps.get_or_try_init(|| async { self.jumps(&server.fill(&list)) }).await?[..],
            None => &[],
        };
        let dial = jumps.last().map_or_else(|| self.hop.dial(), |jump| Arc::new(jump.clone()) as Arc<dyn Dial>);
        dial.dial(&server.target).await.map_err(Failure::on_the_way)
    }

    fn jumps(&self, list: &str) -> Result<Vec<Healing>, Failure> {
        if self.depth >= DEEPEST_JUMP {
            return Err(Failure::invalid("ProxyJump in ~/.ssh/config goes round in a loop")
                .with_hint("give the jump host `ProxyJump none`"));
        }
        let mut jumps: Vec<Healing> = Vec::new();
        for jump in list.split(',') {
            let spec = SshSpec::from_authority(jump.trim_start_matches("ssh://")).map_err(Failure::invalid)?;
            let (step, context) = (format!("ProxyJump ({})", spec.label()), self.hop.context.clone());
            let hop =
                HopContext { context: context.clone(), before: jumps.last().cloned(), is_last: false, facade: None };
            let ssh = Self { depth: self.depth + 1, ..Self::new(spec, hop) };
            jumps.push(Healing::new(step, Box::new(ssh), false, context, Default::default()));
        }
        Ok(jumps)
    }
}

impl Server {
    fn fill(&self, template: &str) -> String {
        let (port, home, local) = (self.target.port().to_string(), paths::home(), local_user());
        let tokens = [
            ('h', self.target.host()),
            ('n', &self.alias),
            ('p', &port),
            ('r', &self.user),
            ('u', &local),
            ('d', &home.to_string_lossy()),
        ];
        command::fill(template, &tokens)
    }

    fn files(&self, written: Vec<String>, default: &[&str]) -> Vec<PathBuf> {
        let names = if written.is_empty() { default.iter().map(ToString::to_string).collect() } else { written };
        names.iter().map(|name| paths::resolve(".".as_ref(), &self.fill(name))).collect()
    }

    fn key_sources(&self, chosen: Option<StoredKey>) -> Sources {
        let agent = match self.config.all("identityagent").into_iter().next().filter(|agent| agent != "SSH_AUTH_SOCK") {
            Some(agent) if agent == "none" => None,
            Some(agent) if agent.starts_with('$') => paths::absolute_variable(agent.trim_matches(['$', '{', '}'])),
            Some(agent) => self.files(vec![agent], &[]).pop(),
            None => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
        };
        Sources {
            chosen,
            files: self.files(self.config.all("identityfile"), &DEFAULT_KEYS),
            certificates: self.files(self.config.all("certificatefile"), &[]),
            agent,
            files_only: self.config.first("identitiesonly").is_some_and(|only| only.eq_ignore_ascii_case("yes")),
        }
    }
}
