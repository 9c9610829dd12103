//! Logs in to a verified server: tries the methods that it offers, in the user's order, until it has had enough.

mod keys;
mod questions;
mod refusal;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kreach_net::Failure;
use kreach_os::lock;
use russh::client::AuthResult;
use russh::{MethodKind, MethodSet};
use tokio::time::{sleep, timeout};

use self::keys::Keys;
use self::questions::Questions;
use self::refusal::Attempts;
use super::config::HostConfig;
use super::handshake::{ServerSaid, Session};
use super::identity::Identities;
use super::prompt::Prompter;

/// Long enough to touch a hardware key, or to approve a dialog or a push message.
const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
const SHOW_BANNER_AFTER: Duration = Duration::from_secs(1);

/// What a login took from the user, and so whether kreach may repeat it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effort {
    /// It may be repeated whenever another session would help.
    Unattended,
    /// A touch, or a password that kreach now holds. It is repeated only when the session cannot serve.
    Attended,
    /// A code or an approval. It is never repeated without asking.
    OneTime,
}

struct Login<'a> {
    session: &'a mut Session,
    config: &'a HostConfig,
    prompter: Prompter<'a>,
    attempts: Attempts,
    effort: Effort,
}

pub(super) fn log_in<'a>(
    session: &'a mut Session,
    config: &'a HostConfig,
    identities: Identities,
    prompter: Prompter<'a>,
) -> BoxFuture<'a, Result<Effort, Failure>> {
    Box::pin(async move {
        let methods = allowed_methods(config)?;
        let mut attempts = Attempts::default();
        attempts.unusable_keys.clone_from(&identities.unusable);
        let mut login = Login { session, config, prompter, attempts, effort: Effort::Unattended };
        let mut keys = Keys::new(identities, config)?;
        let mut questions = Questions::new(&login)?;
        let mut offered: Option<MethodSet> = None;
        // OpenSSH is offered a key straight away, which saves a round trip. Another server, such as Tailscale's, may let
        // in only a client that first asks which methods there are.
        let is_openssh =
            login.session.transport.first_bytes().is_some_and(|greeting| greeting.starts_with(b"SSH-2.0-OpenSSH"));
        loop {
            let is_left = |method: &&MethodKind| match method {
                MethodKind::PublicKey => keys.are_left(),
                other => questions.are_left(**other),
            };
            let next =
                methods.iter().filter(is_left).find(|method| offered.as_ref().is_none_or(|all| all.contains(method)));
            let reply = match (next, &offered) {
                (Some(MethodKind::PublicKey), _) if is_openssh || offered.is_some() => {
                    keys.offer_next(&mut login).await?
                }
                (_, None) => Some(login.ask_for_methods().await?),
                (Some(MethodKind::Password), _) => questions.try_password(&mut login).await?,
                (Some(_), _) => questions.try_keyboard_interactive(&mut login).await?,
                (None, Some(offered)) => return Err(login.attempts.into_refusal(config, offered)),
            };
            match reply {
                Some(AuthResult::Success) => {
                    questions.remember_password(login.effort);
                    return Ok(login.effort);
                }
                Some(AuthResult::Failure { remaining_methods, partial_success }) => {
                    // A first key is offered before the server has said whether it takes any.
                    if offered.is_none()
                        && !remaining_methods.is_empty()
                        && !remaining_methods.contains(&MethodKind::PublicKey)
                    {
                        login.attempts.refused.clear();
                    }
                    if partial_success {
                        keys.start_again();
                    }
                    offered = Some(remaining_methods);
                }
                None => {}
            }
        }
    })
}

fn allowed_methods(config: &HostConfig) -> Result<Vec<MethodKind>, Failure> {
    let order = config.line("preferredauthentications");
    let mut methods = Vec::new();
    for name in order.map_or("publickey,keyboard-interactive,password", |line| line.value()).split(',') {
        let method = match name {
            "publickey" => {
                let choices = ["yes", "no", "unbound", "host-bound"];
                let choice = config.line("pubkeyauthentication").map(|line| line.choice(&choices)).transpose()?;
                (choice != Some("no")).then_some(MethodKind::PublicKey)
            }
            "keyboard-interactive" => {
                config.flag("kbdinteractiveauthentication", true)?.then_some(MethodKind::KeyboardInteractive)
            }
            "password" => config.flag("passwordauthentication", true)?.then_some(MethodKind::Password),
            _ => None,
        };
        methods.extend(method);
    }
    Ok(methods)
}

impl<'a> Login<'a> {
    /// Some servers need no more than this.
    async fn ask_for_methods(&mut self) -> Result<AuthResult, Failure> {
        let reply = self.waiter().wait(self.session.handle.authenticate_none(self.config.user())).await?;
        reply.ok().filter(|reply| !has_hung_up(reply)).ok_or_else(connection_lost)
    }

    fn waiter(&self) -> Waiter<'a> {
        Waiter { server: self.session.server.clone(), prompter: self.prompter }
    }
}

/// Waits for the server. Its banner is usually a legal notice, so it is shown only when the user may need it.
struct Waiter<'a> {
    server: Arc<ServerSaid>,
    prompter: Prompter<'a>,
}

impl Waiter<'_> {
    async fn wait<T>(self, reply: impl Future<Output = T>) -> Result<T, Failure> {
        let show_banners = async {
            loop {
                sleep(SHOW_BANNER_AFTER).await;
                self.show_banner();
            }
        };
        tokio::select! {
            reply = timeout(REPLY_TIMEOUT, reply) => reply.map_err(|_| connection_lost()),
            never = show_banners => never,
        }
    }

    fn show_banner(&self) {
        if let Some(banner) = lock(&self.server.banner).take() {
            self.prompter.context.ui.relay(&format!("{}\n", banner.trim_end()));
        }
    }
}

/// russh reports a closed connection as a refusal that leaves no method.
fn has_hung_up(reply: &AuthResult) -> bool {
    matches!(reply, AuthResult::Failure { remaining_methods, .. } if remaining_methods.is_empty())
}

fn hung_up() -> AuthResult {
    AuthResult::Failure { remaining_methods: MethodSet::empty(), partial_success: false }
}

fn is_accepted(reply: &AuthResult) -> bool {
    matches!(reply, AuthResult::Success | AuthResult::Failure { partial_success: true, .. })
}

fn connection_lost() -> Failure {
    Failure::unreachable("the connection was lost during the SSH login")
}
