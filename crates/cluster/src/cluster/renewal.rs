//! Runs an exec plugin again when the API server refuses its credential, as client-go does after a 401.
//!
//! A client's 401 travels inside TLS, where kreach cannot see it. But client-go then asks for a credential again, so a
//! second request from one process makes kreach ask the API server itself.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kreach_net::Failure;
use kreach_os::{awake, lock};
use tokio::time::Instant;

use super::login::Login;
use super::{Cluster, Credential};
use crate::source::REST_AFTER_REFUSAL;

const REMEMBERED_CLIENTS: usize = 256;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Renewals {
    /// The IDs of the processes that have asked for a credential, the latest first.
    clients: Mutex<VecDeque<u32>>,
    /// When a credential was last discarded, unless one has been accepted since.
    discarded: Mutex<Option<Instant>>,
}

impl Renewals {
    /// Notes the process, and says whether it is known.
    fn has_asked_before(&self, client: u32) -> bool {
        let mut clients = lock(&self.clients);
        let is_known = clients.contains(&client);
        clients.retain(|other| *other != client);
        clients.push_front(client);
        clients.truncate(REMEMBERED_CLIENTS);
        is_known
    }

    fn take_turn(&self) -> bool {
        let mut discarded = lock(&self.discarded);
        let has_rested = discarded.is_none_or(|at| at.elapsed() > REST_AFTER_REFUSAL);
        if has_rested {
            *discarded = Some(Instant::now());
        }
        has_rested
    }

    pub(super) fn accepted(&self) {
        *lock(&self.discarded) = None;
    }
}

impl Cluster {
    /// After a 401: another credential, if the refused one came from an exec plugin and that now gives another.
    pub async fn renew_refused(&self, refused: &Credential) -> Result<Option<Credential>, Failure> {
        if !refused.is_from_plugin() {
            return Ok(None);
        }
        self.replace_refused(refused).await
    }

    /// The same for a credential of any kind, which may have been rotated in its file.
    pub(super) async fn replace_refused(&self, refused: &Credential) -> Result<Option<Credential>, Failure> {
        self.discard(refused).await;
        Ok(self.credential().await?.filter(|renewed| !renewed.is_same_as(refused)))
    }

    /// Call it before giving the process `client` a credential. Terraform is never left to find a 401 for itself,
    /// because the helm provider takes that for a deleted release.
    pub async fn review_credential(&self, client: Option<u32>, terraform: bool) {
        let has_asked_before = client.is_some_and(|client| self.renewals.has_asked_before(client));
        if has_asked_before || terraform {
            // If the API server does not answer, the client finds that out as it would have anyway.
            awake::timeout(REVIEW_TIMEOUT, self.discard_if_refused()).await;
        }
    }

    /// Whether that process has lately run kreach's credential plugin.
    pub fn has_been_asked_by(&self, process: u32) -> bool {
        lock(&self.renewals.clients).contains(&process)
    }

    async fn discard_if_refused(&self) {
        let Some(held) = self.held_credential().await.filter(Credential::is_from_plugin) else { return };
        let Some(server) = self.known_server() else { return };
        if let Ok(Login::Refused) = self.log_in(&server, &held).await {
            self.login_proven.store(false, Ordering::Relaxed);
            self.discard(&held).await;
        }
    }

    async fn discard(&self, refused: &Credential) {
        let mut held = self.credential.lock().await;
        if held.as_ref().is_some_and(|held| held.is_same_as(refused)) && self.renewals.take_turn() {
            *held = None;
            self.source.forget_credential().await;
        }
    }
}
