//! Asks the user what a login needs, on the terminal or through `SSH_ASKPASS`, chosen as ssh chooses.

use std::ffi::OsString;
use std::process::Stdio;

use kreach_route::context::Context;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncReadExt;

/// OpenSSH's own limit.
const MAX_ANSWER_BYTES: u64 = 1024;

#[derive(Clone, Copy)]
pub(crate) struct Prompter<'a> {
    pub context: &'a Context,
    /// BatchMode: nothing is asked.
    pub is_batch: bool,
}

impl Prompter<'_> {
    pub(crate) fn can_ask(self) -> bool {
        !self.is_batch && (self.context.ui.can_ask() || self.askpass().is_some())
    }

    /// A program gets one try, since it would give the same wrong answer again.
    pub(crate) fn tries(self, on_a_terminal: usize) -> usize {
        if self.askpass().is_some() { on_a_terminal.min(1) } else { on_a_terminal }
    }

    /// What to tell someone who could not be asked.
    pub(crate) fn how_to_be_asked(self) -> &'static str {
        if self.is_batch {
            "switch BatchMode off for this host"
        } else {
            "run kreach on a terminal, or set SSH_ASKPASS and SSH_ASKPASS_REQUIRE=force"
        }
    }

    /// `None` if there is nobody to ask, or they cancel.
    pub(crate) async fn ask(self, prompt: &str, shows_typing: bool) -> Option<SecretString> {
        if !self.can_ask() {
            return None;
        }
        let ui = self.context.turn_to_ask().await;
        match self.askpass() {
            Some(program) => run_askpass(program, prompt).await,
            None if shows_typing => ui.answer(prompt).await.map(Into::into),
            None => ui.passphrase(prompt).await,
        }
    }

    pub(crate) async fn confirm(self, question: &str) -> bool {
        if self.is_batch {
            return false;
        }
        let ui = self.context.turn_to_ask().await;
        let Some(program) = self.askpass() else { return ui.confirm(question).await };
        let answer = run_askpass(program, &format!("{question} (yes/no) ")).await;
        answer.is_some_and(|answer| answer.expose_secret().eq_ignore_ascii_case("yes"))
    }

    /// The program, if it is to be used in place of the terminal.
    fn askpass(self) -> Option<OsString> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let has_display = variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).is_some();
        let is_used = match variable("SSH_ASKPASS_REQUIRE").unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("force") => true,
            Some("prefer") => has_display,
            Some("never") => false,
            _ => has_display && !self.context.ui.can_ask(),
        };
        variable("SSH_ASKPASS").filter(|_| is_used)
    }
}

async fn run_askpass(program: OsString, prompt: &str) -> Option<SecretString> {
    let mut command = kreach_os::child::command(&program);
    let spawned = command.arg(prompt).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child = spawned.inspect_err(|error| tracing::warn!("cannot start SSH_ASKPASS: {error}")).ok()?;
    let mut answer = String::new();
    child.stdout.take()?.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await.ok()?;
    let is_answered = child.wait().await.ok()?.success();
    is_answered.then(|| answer.split(['\r', '\n']).next().unwrap_or_default().into())
}
