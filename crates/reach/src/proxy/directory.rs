//! Decides which cluster's route a target belongs to, if any.

use std::sync::Arc;
use std::time::Duration;

use kreach_cluster::Cluster;
use kreach_cluster::source::PLACEHOLDER_DOMAIN;
use kreach_net::{Backoff, Failure, Target};
use kreach_os::awake;
use kreach_route::health::State;
use tokio::time::Instant;

use super::Client;
use super::handshake::Refusal;

pub(crate) struct Directory(pub Vec<Arc<Cluster>>);

impl Directory {
    /// With no target, the first cluster's API server.
    pub(super) async fn find(
        &self,
        target: Option<&Target>,
        client: Client,
        arrived: Instant,
    ) -> Result<(&Cluster, Target), Refusal> {
        let Some(target) = target else {
            let cluster = self.0.first().ok_or(Refusal::Malformed)?;
            return Ok((cluster, cluster.server().await.map_err(Refusal::Failed)?.target.clone()));
        };
        if let Some(cluster) = self.known(target, client).await? {
            return Ok((cluster, target.clone()));
        }
        if let Some(cluster) = self.by_other_spelling(target, client) {
            return Ok((cluster, cluster.server().await.map_err(Refusal::Failed)?.target.clone()));
        }
        // It may be a cluster that has been created or replaced since kreach started.
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));
        loop {
            let mut awaited = None;
            for cluster in &self.0 {
                let deadline = arrived + cluster.route_timeout();
                let late = || Err(Failure::unreachable(format!("looking up `{}` takes too long", cluster.name())));
                let failure = awake::timeout_at(deadline, cluster.look_up()).await.unwrap_or_else(late).err();
                if let Some(failure) = failure.filter(|_| cluster.known_server().is_none()) {
                    awaited = Some((cluster, failure, deadline));
                }
            }
            if let Some(cluster) = self.known(target, client).await? {
                return Ok((cluster, target.clone()));
            }
            let delay = backoff.next_delay();
            match awaited {
                None => return Err(Refusal::Forbidden(self.not_listed(target))),
                Some((_, failure, _)) if State::after(&failure) == State::Down => {
                    return Err(Refusal::Failed(failure));
                }
                Some((cluster, failure, deadline)) if Instant::now() + delay * 2 > deadline => {
                    return Err(Refusal::Failed(cluster.overdue(failure)));
                }
                Some(_) => tokio::time::sleep(delay).await,
            }
        }
    }

    fn by_other_spelling(&self, target: &Target, client: Client) -> Option<&Cluster> {
        // Two clusters can have the same private name.
        let named = client.cluster.and_then(|index| self.0.get(index));
        let found = named.into_iter().chain(&self.0).find(|cluster| cluster.is_other_spelling(target));
        found.map(Arc::as_ref)
    }

    /// Fails for a target that no client would be led to. What a lazy cluster leads to may not be known yet.
    pub(crate) async fn check(&self, target: &Target) -> Result<(), Failure> {
        if self.0.iter().any(|cluster| cluster.is_lazy()) {
            return Ok(());
        }
        let known = self.known(target, Client::default()).await.map_err(|refusal| refusal.failure())?;
        known.map(drop).ok_or_else(|| self.not_listed(target))
    }

    /// API servers come before destinations, and the cluster that the client named before the others.
    async fn known(&self, target: &Target, client: Client) -> Result<Option<&Cluster>, Refusal> {
        let is_server = |cluster: &Cluster| {
            cluster.local_front_at(target).is_some()
                || cluster.known_server().is_some_and(|server| server.target == *target)
        };
        let mut found: Vec<_> = self.0.iter().enumerate().filter(|(_, cluster)| is_server(cluster)).collect();
        if found.is_empty() {
            for (index, cluster) in self.0.iter().enumerate() {
                if cluster.has_destination(target).await.map_err(Refusal::Forbidden)? {
                    found.push((index, cluster));
                }
            }
        }
        match (found.iter().find(|(index, _)| Some(*index) == client.cluster), &found[..]) {
            (Some((_, cluster)), _) | (None, [(_, cluster)]) => Ok(Some(cluster)),
            (None, []) => Ok(None),
            (None, [(_, one), (_, another), ..]) => Err(Refusal::Forbidden(
                Failure::rejected(format!("{target} is behind both `{}` and `{}`", one.name(), another.name()))
                    .with_hint("choose a context with config_context, or run kreach for one cluster"),
            )),
        }
    }

    fn not_listed(&self, target: &Target) -> Failure {
        if let Some(refusal) = self.0.iter().find_map(|cluster| cluster.refuse_real_name(target)) {
            return refusal;
        }
        if target.host().ends_with(PLACEHOLDER_DOMAIN) {
            return Failure::rejected(format!("{} stands for no API server", target.host())).with_hint(
                "with several clusters, set config_context in the provider block, even beside a host that is unknown at plan; \
                 for one that did not exist at the start, set its host and cluster_ca_certificate",
            );
        }
        let names: Vec<_> = self.0.iter().map(|cluster| cluster.name()).collect();
        Failure::rejected(format!("{target} is neither the API server nor a destination of {}", names.join(" or ")))
            .with_hint(format!(
                "add its cluster to kreach.yaml and run with `{},OTHER`, or list it under `destinations`",
                names.join(",")
            ))
    }

    pub(super) fn delay(&self) -> Option<Failure> {
        self.0.iter().find_map(|cluster| cluster.route().delay())
    }
}
