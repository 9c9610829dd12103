//! How the route talks to its user, who may be at a terminal or nowhere near one.

use async_trait::async_trait;
use secrecy::SecretString;

#[async_trait]
pub trait Ui: Send + Sync {
    fn note(&self, message: &str);

    fn warn(&self, message: &str);

    /// Shows what is being waited for, if it takes long, until the returned value is dropped.
    fn progress(&self, _message: &str) -> Box<dyn Send> {
        Box::new(())
    }

    /// Stops drawing progress, because a program may be about to use the terminal.
    fn hide_progress(&self) {}

    /// Passes on what a program or a server says to the user, which may end in the middle of a line.
    fn relay(&self, text: &str) {
        self.note(text.trim_end());
    }

    /// Whether there is someone to ask right now.
    fn can_ask(&self) -> bool {
        false
    }

    /// False if there is nobody to ask.
    async fn confirm(&self, _question: &str) -> bool {
        false
    }

    /// A line that the user may see as they type it. `None` if there is nobody to ask.
    async fn answer(&self, _prompt: &str) -> Option<String> {
        None
    }

    /// `None` if there is nobody to ask.
    async fn passphrase(&self, _prompt: &str) -> Option<SecretString> {
        None
    }
}
