//! The user at a terminal, if there is one: spinners for slow steps, and questions.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish};
use kreach_reach::Ui;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use secrecy::SecretString;
use tokio_util::task::AbortOnDropHandle;

use crate::output;

const SHOW_PROGRESS_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Terminal {
    spinners: MultiProgress,
    handed_over: AtomicBool,
    asking: tokio::sync::Mutex<()>,
}

impl Terminal {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    /// From now on the terminal is a child's, so nothing is drawn on it or read from it.
    pub(crate) fn hand_over(&self) {
        self.handed_over.store(true, Ordering::Relaxed);
        self.hide_spinners();
    }

    fn hide_spinners(&self) {
        let _ = self.spinners.clear();
        self.spinners.set_draw_target(ProgressDrawTarget::hidden());
    }

    /// `None` if there is nobody to ask, or they end their input.
    pub(crate) async fn line(&self, prompt: &str) -> Option<String> {
        let prompt = output::printable(prompt);
        let answer = self.ask(move || {
            let (mut terminal, mut answer) = (controlling()?, String::new());
            write!(terminal, "{prompt}").ok()?;
            (BufReader::new(terminal).read_line(&mut answer).ok()? > 0).then_some(answer)
        });
        answer.await
    }

    async fn ask<T: Send + 'static>(&self, ask: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
        let _one_at_a_time = self.asking.lock().await;
        if !self.can_ask() {
            return None;
        }
        self.hide_spinners();
        let _modes = Modes::save();
        let answer = tokio::task::spawn_blocking(ask).await.ok()?;
        self.spinners.set_draw_target(ProgressDrawTarget::stderr());
        answer
    }
}

/// Turns echo back on when a prompt is given up, since the thread that reads the answer is never woken to do so.
struct Modes(File, Termios);

impl Modes {
    fn save() -> Option<Self> {
        let terminal = controlling()?;
        tcgetattr(&terminal).ok().map(|modes| Self(terminal, modes))
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        if in_foreground(&self.0) {
            let _ = tcsetattr(&self.0, SetArg::TCSANOW, &self.1);
        }
    }
}

fn in_foreground(terminal: &File) -> bool {
    nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp())
}

/// The controlling terminal, which exists even when input and output are redirected.
pub(crate) fn controlling() -> Option<File> {
    File::options().read(true).write(true).open("/dev/tty").ok()
}

#[async_trait]
impl Ui for Terminal {
    fn note(&self, message: &str) {
        self.spinners.suspend(|| output::note(message));
    }

    fn warn(&self, message: &str) {
        self.spinners.suspend(|| output::warning(message));
    }

    fn progress(&self, message: &str) -> Box<dyn Send> {
        if self.spinners.is_hidden() {
            return Box::new(());
        }
        let (spinners, message) = (self.spinners.clone(), output::printable(message));
        Box::new(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(SHOW_PROGRESS_AFTER).await;
            let spinner =
                spinners.add(ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear));
            loop {
                spinner.tick();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })))
    }

    fn hide_progress(&self) {
        self.hide_spinners();
    }

    fn relay(&self, text: &str) {
        self.hide_spinners();
        let _ = write!(std::io::stderr(), "{}", output::printable(text));
    }

    fn can_ask(&self) -> bool {
        !self.handed_over.load(Ordering::Relaxed) && controlling().is_some_and(|terminal| in_foreground(&terminal))
    }

    async fn confirm(&self, question: &str) -> bool {
        let answer = self.line(&format!("{question} [y/N] ")).await;
        answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase()))
    }

    async fn answer(&self, prompt: &str) -> Option<String> {
        self.line(prompt).await.map(|line| line.trim_end_matches(['\r', '\n']).to_owned())
    }

    async fn passphrase(&self, prompt: &str) -> Option<SecretString> {
        let prompt = output::printable(prompt);
        self.ask(move || rpassword::prompt_password(prompt).ok().map(Into::into)).await
    }
}
