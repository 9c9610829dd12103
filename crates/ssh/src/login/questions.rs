//! Passwords and keyboard-interactive logins.
//!
//! A password that a server has accepted is kept in memory for that server, so that it is asked for once. One that it
//! refuses is forgotten at once. A code is never kept.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::lock;
use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Exchange, Prompt};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{Effort, Login, hung_up, is_accepted};

/// A server that takes longer than this to accept an answer may have waited for approval on a phone.
const UNATTENDED_REPLY: Duration = Duration::from_secs(3);
const MOST_ROUNDS: usize = 16;
/// A prompt for a password that has one of these is not for the lasting one.
const ONE_TIME_WORDS: [&str; 7] = ["one-time", "one time", "otp", "code", "token", "new", "again"];

/// By user, host and the fingerprint of the verified host key.
static PASSWORDS: Mutex<BTreeMap<String, SecretString>> = Mutex::new(BTreeMap::new());

pub(super) struct Questions {
    /// `user@host`, which starts each prompt so that the user knows who asks.
    account: String,
    memory_key: String,
    /// From an earlier login, until this one has used it.
    remembered: Option<SecretString>,
    /// The password given in the attempt under way.
    given: Option<SecretString>,
    accepted: Option<SecretString>,
    tries_left: usize,
    is_keyboard_interactive_over: bool,
    is_password_over: bool,
}

impl Questions {
    pub(super) fn new(login: &Login<'_>) -> Result<Self, Failure> {
        let account = format!("{}@{}", login.config.user(), login.config.host());
        let memory_key = format!("{account} {:?}", login.session.server.fingerprint.get());
        let remembered = lock(&PASSWORDS).get(&memory_key).cloned();
        Ok(Self {
            account,
            memory_key,
            remembered,
            given: None,
            accepted: None,
            tries_left: login.prompter.tries(login.config.number("numberofpasswordprompts", 3)?),
            is_keyboard_interactive_over: false,
            is_password_over: false,
        })
    }

    pub(super) fn are_left(&self, method: MethodKind) -> bool {
        let is_over =
            if method == MethodKind::Password { self.is_password_over } else { self.is_keyboard_interactive_over };
        self.tries_left > 0 && !is_over
    }

    pub(super) fn remember_password(self, effort: Effort) {
        if let Some(password) = self.accepted.filter(|_| effort != Effort::OneTime) {
            lock(&PASSWORDS).insert(self.memory_key, password);
        }
    }

    /// `None` if no password was given.
    pub(super) async fn try_password(&mut self, login: &mut Login<'_>) -> Result<Option<AuthResult>, Failure> {
        let was_remembered = self.remembered.is_some();
        let Some(password) = self.password(login, &format!("{}'s password: ", self.account)).await else {
            self.is_password_over = true;
            self.unanswered(login, "a password");
            return Ok(None);
        };
        let sent = Instant::now();
        let waiter = login.waiter();
        let sending = login.session.handle.authenticate_password(login.config.user(), password.expose_secret());
        let reply = waiter.wait(sending).await?.unwrap_or_else(|_| hung_up());
        self.is_password_over = is_accepted(&reply);
        let effort = if sent.elapsed() > UNATTENDED_REPLY { Effort::OneTime } else { Effort::Attended };
        self.settle(login, &reply, effort, !was_remembered);
        Ok(Some(reply))
    }

    /// `None` if a question got no answer.
    pub(super) async fn try_keyboard_interactive(
        &mut self,
        login: &mut Login<'_>,
    ) -> Result<Option<AuthResult>, Failure> {
        if login.prompter.is_batch {
            self.is_keyboard_interactive_over = true;
            self.unanswered(login, "answers to its questions");
            return Ok(None);
        }
        let devices = login.config.line("kbdinteractivedevices").map(|line| line.value().to_owned());
        let was_remembered = self.remembered.is_some();
        let mut effort = Effort::Attended;
        let mut answered = 0;
        let mut sent = Instant::now();
        let waiter = login.waiter();
        let starting = login.session.handle.authenticate_keyboard_interactive_start(login.config.user(), devices);
        let mut exchange = waiter.wait(starting).await?;
        for _ in 0..MOST_ROUNDS {
            if sent.elapsed() > UNATTENDED_REPLY {
                effort = Effort::OneTime;
            }
            let reply = match exchange {
                Ok(Exchange::InfoRequest { name, instructions, prompts }) => {
                    for text in [name, instructions].iter().filter(|text| !text.trim().is_empty()) {
                        login.prompter.context.ui.relay(&format!("{}\n", text.trim_end()));
                    }
                    if !prompts.iter().all(is_for_password) {
                        effort = Effort::OneTime;
                    }
                    let Some(answers) = self.answer_all(login, &prompts).await else { return Ok(None) };
                    answered += answers.len();
                    sent = Instant::now();
                    let waiter = login.waiter();
                    exchange =
                        waiter.wait(login.session.handle.authenticate_keyboard_interactive_respond(answers)).await?;
                    continue;
                }
                Ok(Exchange::Success) => AuthResult::Success,
                Ok(Exchange::Failure { remaining_methods, partial_success }) => {
                    AuthResult::Failure { remaining_methods, partial_success }
                }
                Err(_) => hung_up(),
            };
            // A server offers this method even when it has nothing to ask.
            self.is_keyboard_interactive_over = answered == 0 || is_accepted(&reply);
            if answered > 0 || is_accepted(&reply) {
                let was_asked = answered > usize::from(was_remembered && self.remembered.is_none());
                self.settle(login, &reply, effort, was_asked);
            }
            return Ok(Some(reply));
        }
        Err(Failure::denied(format!("the server asked more than {MOST_ROUNDS} rounds of questions")))
    }

    async fn answer_all(&mut self, login: &mut Login<'_>, prompts: &[Prompt]) -> Option<Vec<String>> {
        let mut answers = Vec::new();
        for prompt in prompts {
            let shown = format!("({}) {}", self.account, prompt.prompt);
            let answer = if is_for_password(prompt) {
                self.password(login, &shown).await
            } else {
                ask(login, &shown, prompt.echo).await
            };
            let Some(answer) = answer else {
                self.is_keyboard_interactive_over = true;
                self.unanswered(login, &format!("an answer to \"{}\"", prompt.prompt.trim()));
                return None;
            };
            answers.push(answer.expose_secret().to_owned());
        }
        Some(answers)
    }

    async fn password(&mut self, login: &Login<'_>, prompt: &str) -> Option<SecretString> {
        self.given = match self.remembered.take() {
            Some(password) => Some(password),
            None => ask(login, prompt, false).await,
        };
        self.given.clone()
    }

    fn unanswered(&mut self, login: &mut Login<'_>, what: &str) {
        let failure = if login.prompter.can_ask() {
            // The user cancelled, and must not be asked again by the next method.
            self.tries_left = 0;
            Failure::denied(format!("the server asks for {what}, and none was given"))
        } else {
            Failure::denied(format!("the server asks for {what}, and there is nobody to ask"))
                .with_hint(login.prompter.how_to_be_asked())
        };
        login.attempts.unanswered.push(failure);
    }

    /// Notes what became of an attempt. `was_asked` is false if it used only the remembered password.
    fn settle(&mut self, login: &mut Login<'_>, reply: &AuthResult, effort: Effort, was_asked: bool) {
        let given = self.given.take();
        let what = if given.is_some() { "a password" } else { "a code" }.to_owned();
        if is_accepted(reply) {
            self.accepted = given.or(self.accepted.take());
            login.effort = login.effort.max(effort);
            login.attempts.accepted.push(what);
            return;
        }
        lock(&PASSWORDS).remove(&self.memory_key);
        login.attempts.refused.push(what);
        self.tries_left -= usize::from(was_asked);
        if self.tries_left > 0 && login.prompter.can_ask() {
            login.prompter.context.ui.note("the server refused that; try again");
        }
    }
}

async fn ask(login: &Login<'_>, prompt: &str, shows_typing: bool) -> Option<SecretString> {
    if login.prompter.can_ask() {
        login.waiter().show_banner();
    }
    login.prompter.ask(prompt, shows_typing).await
}

fn is_for_password(prompt: &Prompt) -> bool {
    let text = prompt.prompt.to_lowercase();
    !prompt.echo && text.contains("password") && !ONE_TIME_WORDS.iter().any(|word| text.contains(word))
}
