//! What a hop must provide. Lazy connection, single flight, keep-alive and reconnection are added by
//! [`Pool`](super::Pool), so no hop has its own.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use kreach_net::{Dial, Failure, Stream, Target};
use tokio::time::Instant;

/// Makes a hop's links.
#[async_trait]
pub trait Connect: Send + Sync {
    /// Makes one attempt at a link that accepts `target`. Every handshake in it has a deadline.
    async fn connect(&self, target: &Target) -> Result<Arc<dyn Link>, Failure>;

    /// Whether repeating a refused login could lock an account.
    fn refusals_can_lock_out(&self) -> bool {
        true
    }

    /// Whether each stream starts a program of the user's.
    fn runs_a_program(&self) -> bool {
        false
    }

    /// Whether one link accepts every target, so that it can be made before any is known.
    fn leads_anywhere(&self) -> bool {
        false
    }

    /// The cloud's id for the machine that this hop ends on, when the cloud vouches for it.
    async fn machine(&self) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// The SSH host keys that the cloud publishes for that machine, each as `TYPE BASE64`.
    async fn host_keys(&self) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }

    /// Whether the cloud can put an SSH key on that machine.
    fn installs_keys(&self) -> bool {
        false
    }

    /// Whether such a key stays until this hop closes and removes it, so that one should serve every login.
    fn removes_keys(&self) -> bool {
        false
    }

    /// Lets this key log in there for a short time, as `user` if one is given and the cloud leaves that open.
    async fn admit_key(&self, _user: Option<&str>, _public_key: &str) -> Result<AdmittedKey, Failure> {
        Err(Failure::invalid("this hop cannot install a key"))
    }

    /// Releases whatever the hop holds besides its links, which are already closed.
    async fn close(&self) {}
}

pub struct AdmittedKey {
    pub user: String,
    /// The server may refuse the key until then, because it has yet to hear of it.
    pub known_by: Instant,
    /// What to check if the server still refuses it.
    pub hint: &'static str,
}

/// One live connection or session, which carries many streams.
#[async_trait]
pub trait Link: Any + Send + Sync {
    /// Fails with `Rejected` if only this target is at fault. May be cancelled.
    async fn open(&self, target: &Target) -> Result<Stream, Failure>;

    /// Whether a new stream to `target` belongs on this link.
    fn accepts(&self, _target: &Target) -> bool {
        true
    }

    /// Whether it is receiving more than one of its clients reads, so that a new stream would queue behind that.
    fn is_backed_up(&self) -> bool {
        false
    }

    /// For a link that cannot confirm its streams: what to check, if one of them gets no answer.
    fn silent_target_hint(&self) -> Option<&'static str> {
        None
    }

    /// `None` if one link of this kind is all that its hop should have.
    fn sizing(&self) -> Option<PoolSizing> {
        None
    }

    /// Returns once the far end has been heard from, and never if it is not.
    async fn ping(&self) {}

    /// Returns once the link has ended for good, with the reason.
    async fn ended(&self) -> Failure {
        std::future::pending().await
    }

    /// Ends the link soon, even if the far end is silent. Streams that are still open must then fail.
    async fn close(&self) {}

    /// Drops its connection, as a network would, to show what follows. Returns whether its streams will live on.
    async fn interrupt(&self) -> bool {
        self.close().await;
        false
    }

    /// Why its replies do not come as they are written, if it had to settle for that.
    fn obstacle_to_streaming(&self) -> Option<&'static str> {
        None
    }
}

/// When a link is worth having others beside it.
#[derive(Debug, Clone, Copy)]
pub struct PoolSizing {
    pub most_links: usize,
    /// A link that has carried this much without a pause is busy, and a small request would queue on it.
    pub bulk_bytes: usize,
    /// One link is so slow that streams which arrive together do better to wait for one each.
    pub splits_bursts: bool,
}

/// The link of a hop that keeps nothing between streams.
pub struct Stateless<D>(pub D);

#[async_trait]
impl<D: Dial + 'static> Link for Stateless<D> {
    async fn open(&self, target: &Target) -> Result<Stream, Failure> {
        self.0.dial(target).await
    }
}
