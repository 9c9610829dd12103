//! Lets a link ask its sockets for a sign of life, and tells each of them when the Bastion has given one.

use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Pulse {
    asked: watch::Sender<()>,
    heard: watch::Sender<()>,
}

impl Pulse {
    /// Returns when the Bastion is next heard from, or at once if no session depends on it.
    pub(super) async fn ask(&self) {
        let mut beats = self.beats();
        if self.asked.send(()).is_ok() {
            tokio::select! {
                _ = beats.changed() => {}
                () = self.asked.closed() => {}
            }
        }
    }

    /// Changes at each question. A session holds one for as long as it depends on the Bastion.
    pub(super) fn listen(&self) -> watch::Receiver<()> {
        self.asked.subscribe()
    }

    pub(super) fn beat(&self) {
        self.heard.send_replace(());
    }

    pub(super) fn beats(&self) -> watch::Receiver<()> {
        self.heard.subscribe()
    }
}
