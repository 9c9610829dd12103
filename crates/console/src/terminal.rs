//! The user at a terminal, if there is one: spinners for slow steps, and questions.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish};
use kreach_input::Ui;
use kreach_os::terminal::{SavedModes, in_foreground, keyboard_and_screen};
use secrecy::SecretString;
use tokio_util::task::AbortOnDropHandle;

use crate::output;

const SHOW_PROGRESS_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Terminal {
    spinners: MultiProgress,
    handed_over: AtomicBool,
    asking: tokio::sync::Mutex<()>,
}

impl Terminal {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// From now on the terminal is a child's, so nothing is drawn on it or read from it.
    pub fn hand_over(&self) {
        self.handed_over.store(true, Ordering::Relaxed);
        self.hide_spinners();
    }

    fn hide_spinners(&self) {
        let _ = self.spinners.clear();
        self.spinners.set_draw_target(ProgressDrawTarget::hidden());
    }

    /// `None` if there is nobody to ask, or they end their input.
    pub async fn line(&self, prompt: &str) -> Option<String> {
        let prompt = output::printable(prompt);
        let answer = self.ask(move || {
            let (keyboard, mut screen) = keyboard_and_screen()?;
            let mut answer = String::new();
            write!(screen, "{prompt}").ok()?;
            (BufReader::new(keyboard).read_line(&mut answer).ok()? > 0).then_some(answer)
        });
        answer.await
    }

    async fn ask<T: Send + 'static>(&self, ask: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
        let _one_at_a_time = self.asking.lock().await;
        if !self.can_ask() {
            return None;
        }
        self.hide_spinners();
        // The thread that reads a hidden answer is not woken when its prompt is given up, so it leaves echo off.
        let _modes = SavedModes::save();
        let answer = tokio::task::spawn_blocking(ask).await.ok()?;
        self.spinners.set_draw_target(ProgressDrawTarget::stderr());
        answer
    }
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
        let spinners = self.spinners.clone();
        let message = output::printable(message);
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
        !self.handed_over.load(Ordering::Relaxed) && in_foreground()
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
