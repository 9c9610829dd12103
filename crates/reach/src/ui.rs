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

    /// Whether there is someone to ask right now.
    fn can_ask(&self) -> bool {
        false
    }

    /// False if there is nobody to ask.
    async fn confirm(&self, _question: &str) -> bool {
        false
    }

    /// `None` if there is nobody to ask.
    async fn passphrase(&self, _prompt: &str) -> Option<SecretString> {
        None
    }
}
