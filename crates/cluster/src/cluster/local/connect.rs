//! Gets the front's requests a connection to the API server, waiting while the route is down.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kreach_net::{Backoff, Dial, Failure, FailureKind, Stream, tls};
use kreach_os::{awake, lock};
use kreach_route::health::limits::PROBE_AFTER;
use kreach_route::health::{Health, Limits, State};
use kreach_upstream::{Key, Lease, Opened, Protocol};
use tokio::time::Instant;

use super::LocalFront;
use crate::cluster::{ApiServer, Cluster, Credential};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

impl Cluster {
    /// Opens a connection ahead of need, when the last has been ended by the API server or taken by a download.
    pub async fn keep_warm(self: Arc<Self>) {
        let Some(front) = self.local_front() else { return };
        loop {
            front.pool.spare_wanted().await;
            let Some(server) = front.server.get() else { continue };
            let credential = self.credential.lock().await.clone();
            // One attempt: a route that nobody is using may stay down.
            let open = async {
                self.route.make_room(&server.target).await;
                let stream = self.dial(&server.target).await?;
                secure(server, credential.as_ref(), Protocol::offers(), stream).await
            };
            if let Err(failure) = front.pool.warm_up(&key_of(credential.as_ref()), open).await {
                tracing::debug!("no spare connection: {failure}");
            }
        }
    }

    /// Waits until `deadline` for a route that is down, or for a cluster that does not exist yet.
    pub(super) async fn lease(&self, credential: Option<&Credential>, deadline: Instant) -> Result<Lease, Failure> {
        let key = key_of(credential);
        // Boxed, since few requests get as far as opening a connection.
        let open = async { self.open(credential, Protocol::offers(), deadline).boxed().await };
        let leasing = self.front()?.pool.lease(&key, open);
        // The moment more lets whoever is opening give up first, with the better reason.
        let limits = Limits::dial(deadline + Duration::from_millis(100));
        Health::new(limits).before(State::Down, leasing).await.unwrap_or_else(|| Err(self.overdue(self.silence())))
    }

    /// A connection of the caller's own, which offers these protocols.
    pub(super) async fn open(
        &self,
        credential: Option<&Credential>,
        offers: Vec<Vec<u8>>,
        deadline: Instant,
    ) -> Result<Opened, Failure> {
        let server = self.front()?.server(self).await?;
        let mut backoff = RETRIES;
        // A hop that cannot confirm a stream may have given a dead one, and another try finds that out sooner.
        let mut patience = PROBE_AFTER;
        loop {
            let stream = self.connect(&server.target, true, deadline).await?;
            let failure = match awake::timeout(patience, secure(&server, credential, offers.clone(), stream)).await {
                Some(Ok(opened)) => return Ok(opened),
                Some(Err(failure)) if State::after(&failure) == State::Down => return Err(failure),
                Some(Err(failure)) => self.blame(failure),
                None => self.silence(),
            };
            self.doubt(&failure);
            patience = patience.saturating_mul(2);
            if awake::timeout_at(deadline, backoff.wait()).await.is_none() {
                return Err(self.overdue(failure));
            }
        }
    }

    /// A lazy cluster may be about to be created.
    pub(super) async fn awaited_server(&self, deadline: Instant) -> Result<Arc<ApiServer>, Failure> {
        let mut backoff = RETRIES;
        loop {
            match self.front()?.server(self).await {
                Err(failure) if matches!(failure.kind, FailureKind::Missing | FailureKind::Unreachable) => {
                    if awake::timeout_at(deadline, backoff.wait()).await.is_none() {
                        return Err(self.overdue(failure));
                    }
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) fn silence(&self) -> Failure {
        let known = self.route.delay().or_else(|| lock(&self.queues.api.failure).clone());
        known.unwrap_or_else(|| self.blame(Failure::unreachable("the API server does not answer")))
    }

    fn front(&self) -> Result<&LocalFront, Failure> {
        self.local_front().ok_or_else(|| Failure::invalid("this cluster does not have `tls: local`"))
    }
}

impl LocalFront {
    async fn server(&self, cluster: &Cluster) -> Result<Arc<ApiServer>, Failure> {
        self.server.get_or_try_init(|| cluster.server()).await.cloned()
    }

    /// Makes the connection that proves the route the pool's first.
    pub(in crate::cluster) async fn adopt(
        &self,
        server: &Arc<ApiServer>,
        credential: Option<&Credential>,
        stream: Stream,
    ) -> Result<Lease, Failure> {
        let server = self.server.get_or_init(async || server.clone()).await;
        let opened = secure(server, credential, Protocol::offers(), stream).await?;
        self.pool.add(&key_of(credential), opened).await
    }
}

fn key_of(credential: Option<&Credential>) -> Key {
    credential?.certificate.as_ref().map(|(chain, _)| chain.as_str().into())
}

async fn secure(
    server: &ApiServer,
    credential: Option<&Credential>,
    offers: Vec<Vec<u8>>,
    stream: Stream,
) -> Result<Opened, Failure> {
    let mut config = server.tls(credential)?;
    config.alpn_protocols = offers;
    let secured = tls::connect(config.into(), server.certificate_name(), stream).await?;
    Ok(Opened { protocol: Protocol::agreed(secured.get_ref().1.alpn_protocol()), stream: Box::new(secured) })
}
