//! Makes an `ssh` hop's link: works out which server it means, verifies that server, and logs in.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use kreach_net::{Backoff, Failure, FailureKind, Target};
use kreach_os::lock;
use kreach_route::hops::HopContext;
use kreach_route::{Connect, Link, Pool};
use kreach_values::Value;
use kreach_values::spec::parse_port;
use russh::keys::PublicKey;
use tokio::time::Instant;

use super::config::{self, Account, HostConfig, Proxy, Request, ThisMachine};
use super::handshake::{NoSession, Session, handshake};
use super::host_key::{Objection, Record, Verifier, parse_pins};
use super::identity::{self, Sources};
use super::keyring::StoredKey;
use super::link::SshLink;
use super::login::{Effort, log_in};
use super::one_time_key::OneTimeKey;
use super::prompt::Prompter;
use super::turns::{Destination, Turn};
use super::way::Way;
use super::{SshSpec, algorithms, check_alias};

/// Connections to a server that hangs up before it greets: about five seconds' worth. None of them is a login.
const TRIES_WHILE_BUSY: usize = 7;

pub(crate) fn connector(spec: SshSpec, hop: HopContext, jump_depth: usize) -> Box<dyn Connect> {
    Box::new(Ssh {
        spec,
        way: Way::new(hop, jump_depth, connector),
        adopted: Mutex::default(),
        needs_the_user: AtomicBool::new(false),
        warned: Once::new(),
        made_key: OnceLock::new(),
    })
}

struct Ssh {
    spec: SshSpec,
    way: Way,
    /// Host keys accepted in this run, by name, since known_hosts may be /dev/null or read-only.
    adopted: Mutex<HashMap<String, PublicKey>>,
    /// The last login took a code or an approval.
    needs_the_user: AtomicBool,
    warned: Once,
    made_key: OnceLock<Result<Arc<OneTimeKey>, Failure>>,
}

#[async_trait]
impl Connect for Ssh {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let context = &self.way.hop.context;
        let (config, chosen, pinned) = tokio::try_join!(
            self.config(None),
            self.chosen_key(),
            context.resolver.optional(self.spec.host_key.as_ref())
        )?;
        let prompter = Prompter { context, is_batch: config.flag("batchmode", false)? };
        if self.needs_the_user.load(Ordering::Relaxed) && !prompter.can_ask() {
            // Not a refusal: nothing was tried, and a session that is only quiet may still come back.
            return Err(Failure::unreachable("a new SSH login needs a new code, and there is nobody to ask")
                .with_hint("run the command again; with SSH_ASKPASS, kreach can ask while a command runs"));
        }
        let installer = self.key_installer();
        let made_key = installer.map(|installer| self.made_key(installer)).transpose()?;
        let sources = Sources::new(&config, chosen.or_else(|| Some(made_key.as_ref()?.private.clone())))?;
        log_settings(&config, &sources)?;

        let turn = Turn::at(self.destination(&config)?).await;
        let server = Server { config: &config, sources: &sources, pinned: pinned.as_deref(), prompter };
        let (session, mut effort) = match installer.zip(made_key) {
            Some((installer, key)) => self.log_in_with_made_key(&server, installer, &key).await?,
            None => {
                let identities = identity::gather(&sources).await?;
                let mut session = self.verified_session(&server).await?;
                let effort = log_in(&mut session, &config, identities, prompter).await?;
                (session, effort)
            }
        };
        turn.logged_in();
        self.needs_the_user.store(effort == Effort::OneTime, Ordering::Relaxed);
        if !context.programs.is_empty() {
            // A program that carries the session may ask for a password of its own each time.
            effort = effort.max(Effort::Attended);
        }
        Ok(Arc::new(SshLink::new(session, effort)))
    }

    fn leads_anywhere(&self) -> bool {
        true
    }

    async fn close(&self) {
        self.way.close().await;
    }
}

/// What is known of the server before any connection to it.
struct Server<'a> {
    config: &'a Arc<HostConfig>,
    sources: &'a Sources,
    pinned: Option<&'a str>,
    prompter: Prompter<'a>,
}

impl Ssh {
    /// A new one for each login, unless the installer has to remove what it installs.
    fn made_key(&self, installer: &Pool) -> Result<Arc<OneTimeKey>, Failure> {
        let generate = || OneTimeKey::generate().map(Arc::new);
        if installer.removes_keys() { self.made_key.get_or_init(generate).clone() } else { generate() }
    }

    async fn log_in_with_made_key(
        &self,
        server: &Server<'_>,
        installer: &Pool,
        key: &OneTimeKey,
    ) -> Result<(Session, Effort), Failure> {
        let context = &self.way.hop.context;
        let user = context.resolver.optional(self.spec.user.as_ref()).await?;
        let admit = async {
            // Nothing is written for a cluster that turns out to be a namesake.
            context.turn_to_ask().await;
            installer.admit_key(user.as_deref(), &key.public).await
        };
        let (mut session, admitted) = tokio::try_join!(self.verified_session(server), admit)?;
        let config = self.config(Some(admitted.user)).await?;
        // Few tries, since a guard on the server counts each refusal.
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(20));
        loop {
            let identities = identity::gather(server.sources).await?;
            match log_in(&mut session, &config, identities, server.prompter).await {
                Err(failure) if failure.kind == FailureKind::Denied && Instant::now() < admitted.known_by => {
                    let _progress = context.ui.progress("waiting for the server to learn of the new key");
                    backoff.wait().await;
                    session = self.verified_session(server).await?;
                }
                Err(failure) if failure.kind == FailureKind::Denied => return Err(failure.with_hint(admitted.hint)),
                outcome => return Ok((session, outcome?)),
            }
        }
    }

    /// `given_user` is the one for whom a cloud has installed a key.
    async fn config(&self, given_user: Option<String>) -> Result<Arc<HostConfig>, Failure> {
        let context = &self.way.hop.context;
        let (alias, port, user) = tokio::try_join!(
            context.resolver.optional(self.spec.host.as_ref()),
            context.resolver.optional(self.spec.port.as_ref()),
            context.resolver.optional(self.spec.user.as_ref()),
        )?;
        alias.as_deref().map(check_alias).transpose()?;
        let port = port.as_deref().map(parse_port).transpose()?;
        let alias = alias.map(|alias| alias.trim_matches(['[', ']']).to_owned());
        let user = given_user.or(user);
        let request = Request { alias, user, port, is_first_hop: self.way.hop.before.is_none() };
        let config = config::load(&ThisMachine(context), Account::current(), request).await?;
        if !matches!(config.proxy(), Some(Proxy::Command(_))) {
            Target::new(&config.host(), config.port()?)?;
        }
        self.warned.call_once(|| config.warnings.iter().for_each(|warning| context.ui.warn(warning)));
        Ok(config.into())
    }

    /// The hop before, if this one has no key and that one can put one on the server.
    fn key_installer(&self) -> Option<&Pool> {
        self.way.hop.before.as_ref().filter(|before| self.spec.key.is_none() && before.installs_keys())
    }

    fn destination(&self, config: &HostConfig) -> Result<Destination, Failure> {
        let hop_before = self.way.hop.before.as_ref().map(|before| before.step().to_owned());
        Ok(Destination { host: config.host(), port: config.port()?, hop_before, jump_depth: self.way.jump_depth })
    }

    async fn chosen_key(&self) -> Result<Option<StoredKey>, Failure> {
        let Some(key) = &self.spec.key else { return Ok(None) };
        let resolver = &self.way.hop.context.resolver;
        let origin = match key {
            Value::Reference(reference) => reference.to_string(),
            Value::Text(_) => "the hop's `key`".to_owned(),
        };
        Ok(Some(StoredKey { origin, text: resolver.key(key).await?, path: resolver.path_of(key) }))
    }

    fn verified_session<'a>(&'a self, server: &'a Server<'a>) -> BoxFuture<'a, Result<Session, Failure>> {
        Box::pin(async move {
            let &Server { config, pinned, prompter, .. } = server;
            let offered = algorithms::offered(config)?;
            // The hop before knows which machine it ends on only once it has connected.
            let (mut stream, published) = tokio::try_join!(self.way.open(config), self.published_host_keys(server))?;
            let pinned = pinned.or(published.as_deref());
            let record = Record::new(config, self.machine(config).await?)?;
            let mut verifier = Verifier::new(record.clone(), config.clone(), pinned).await?;
            if let Some(key) = lock(&self.adopted).get(&record.name) {
                verifier.also_know(key.clone());
            }
            let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
            let mut tries = 0;
            loop {
                tries += 1;
                let deadline = self.way.handshake_deadline(config);
                match handshake(stream, verifier.clone(), offered.clone(), deadline.passed()).await {
                    Ok(session) => {
                        deadline.met();
                        return Ok(session);
                    }
                    // A program that carries the connection is not started again unasked, since it may log in somewhere.
                    Err(NoSession::TurnedAway(_)) if tries < TRIES_WHILE_BUSY && !self.way.runs_a_program(config) => {
                        tracing::debug!("{} turned the connection away", record.name);
                        backoff.wait().await;
                    }
                    Err(NoSession::Silent(failure)) => {
                        return Err(Failure {
                            hint: self.way.silence_hint(config).or(failure.hint.clone()),
                            ..failure
                        });
                    }
                    Err(NoSession::TurnedAway(failure) | NoSession::Objected(Objection::Refused(failure))) => {
                        return Err(failure);
                    }
                    // Asked between connections, so that no handshake's deadline runs while the user thinks.
                    Err(NoSession::Objected(Objection::Unknown(key))) => {
                        record.adopt(&key, config, prompter).await?;
                        lock(&self.adopted).insert(record.name.clone(), (*key).clone());
                        verifier.also_know(*key);
                    }
                }
                stream = self.way.open(config).await?;
            }
        })
    }

    /// The hop before, if the server is the machine that it ends on.
    fn hop_to_server(&self, config: &HostConfig) -> Option<&Pool> {
        self.way.hop.before.as_ref().filter(|_| Target::new(&config.host(), 22).is_ok_and(|host| host.is_loopback()))
    }

    /// The cloud's id for the server.
    async fn machine(&self, config: &HostConfig) -> Result<Option<String>, Failure> {
        match self.hop_to_server(config) {
            Some(before) => before.machine().await,
            None => Ok(None),
        }
    }

    /// As `host-key` would give them. Any program on the server can publish one, so those that are no key are left out.
    async fn published_host_keys(&self, server: &Server<'_>) -> Result<Option<String>, Failure> {
        let Some(before) = self.hop_to_server(server.config).filter(|_| server.pinned.is_none()) else {
            return Ok(None);
        };
        let mut keys = before.host_keys().await?;
        keys.retain(|key| parse_pins(key).is_ok());
        Ok((!keys.is_empty()).then(|| keys.join("\n")))
    }
}

/// What `ssh -G` would print, for comparing the two.
fn log_settings(config: &HostConfig, sources: &Sources) -> Result<(), Failure> {
    let proxy = |keyword| config.setting(keyword).map(|line| &line.text);
    let settings = serde_json::json!({
        "hostname": config.host(),
        "port": config.port()?,
        "user": config.user(),
        "identityfile": sources.files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
        "userknownhostsfile": Record::user_files(config)?.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
        "hostkeyalias": config.line("hostkeyalias").map(|line| line.value().to_lowercase()),
        "proxyjump": proxy("proxyjump"),
        // Its text may hold a password.
        "proxycommand": config.setting("proxycommand").map(|line| &line.place),
    });
    tracing::debug!("ssh settings: {settings}");
    Ok(())
}
