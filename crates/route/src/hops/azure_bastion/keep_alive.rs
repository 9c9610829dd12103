//! Lets a link ask its sockets for a sign of life, and tells each of them when the Bastion has given one.

use tokio::sync::watch;

#[derive(Default)]
pub(super) struct KeepAlive {
    asked: watch::Sender<()>,
    heard: watch::Sender<()>,
}

impl KeepAlive {
    /// Returns when the Bastion is next heard from, or at once if no session depends on it.
    pub(super) async fn ask(&self) {
        let mut answers = self.answers();
        if self.asked.send(()).is_ok() {
            tokio::select! {
                _ = answers.changed() => {}
                () = self.asked.closed() => {}
            }
        }
    }

    /// Changes each time that a ping is wanted. A session holds one for as long as it depends on the Bastion.
    pub(super) fn listen(&self) -> watch::Receiver<()> {
        self.asked.subscribe()
    }

    pub(super) fn answered(&self) {
        self.heard.send_replace(());
    }

    pub(super) fn answers(&self) -> watch::Receiver<()> {
        self.heard.subscribe()
    }
}
