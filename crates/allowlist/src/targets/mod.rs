//! The things that stand in front of an endpoint, each read as an [`Observed`] and changed by a plan's lines.

mod aks;
mod cluster_api;
mod eks;
mod gke;
mod group;
mod ledger_tags;

use async_trait::async_trait;
pub(super) use cluster_api::GROUP as CLUSTER_API_GROUP;
use kreach_net::Failure;

use super::check::{CheckedAllowlist, CheckedTarget};
use super::clouds::{Clouds, Network};
use super::line::{Action, Line};
use super::observed::{Entry, Observed};
use super::options::Options;
use super::poll::PollError;

/// The port of every managed cluster.
const HTTPS_PORT: u16 = 443;
const EVERYONE: &str = "0.0.0.0/0";

#[async_trait(?Send)]
pub(super) trait Target {
    /// The network that the cluster's nodes are in.
    fn network(&self) -> Option<&Network>;

    fn takes_leases(&self) -> bool {
        false
    }

    /// The same group, for its rules on another port.
    fn on_port(&self, _: u16) -> Option<Box<dyn Target>> {
        None
    }

    /// Whose credentials write to it, if the cloud will say.
    async fn principal(&self) -> Option<String> {
        None
    }

    /// What to wait for, while a provider has yet to finish the cluster's network.
    async fn unfinished(&self) -> Option<String> {
        None
    }

    async fn observe(&self) -> Result<Observed, Failure>;

    /// Makes the changes. Stopping at any point must leave every claim on the entries that it made.
    async fn write(&self, lines: &[&Line], options: &Options<'_>) -> Result<Outcome, Failure>;
}

pub(super) enum Outcome {
    Written,
    /// Someone else is changing the target. Read it again, and plan again.
    Busy,
}

pub(super) async fn open(list: &CheckedAllowlist, clouds: &Clouds) -> Result<Box<dyn Target>, PollError> {
    match &list.place {
        CheckedTarget::Group(login, choice) => {
            let group = group::SecurityGroup::open(clouds.open(login).await?, choice, list.port, &list.name).await?;
            Ok(Box::new(group))
        }
        CheckedTarget::Eks(settings, name) => {
            Ok(Box::new(eks::Eks::open(clouds.aws(settings).await?, name, list.port).await?))
        }
        CheckedTarget::Aks(target) => Ok(Box::new(aks::Aks::open(clouds.azure().await?, target, list.port).await?)),
        CheckedTarget::Gke(target) => Ok(Box::new(gke::Gke::open(clouds.google().await?, target, list.port).await?)),
        CheckedTarget::ClusterApi(object) => cluster_api::open(object, list, clouds).await,
    }
}

/// The warning for a `port` that a managed cluster does not have.
fn ignored_port(service: &str, port: Option<u16>) -> Vec<String> {
    let other = port.filter(|port| *port != HTTPS_PORT);
    Vec::from_iter(other.map(|port| format!("{service} listens on {HTTPS_PORT}, not on port {port}")))
}

/// Edits a list that is written whole, and that would admit everyone if it were empty.
fn edit_list(entries: &mut Vec<Entry>, lines: &[&Line]) -> Result<(), Failure> {
    for line in lines {
        match line.action {
            Action::Add if entries.iter().all(|entry| entry.peer != line.source) => {
                entries.push(Entry::listed(&line.source.to_string()));
            }
            Action::Remove => entries.retain(|entry| entry.peer != line.source),
            _ => {}
        }
    }
    if entries.is_empty() {
        return Err(Failure::rejected("the list changed while kreach was writing, and would now be empty")
            .with_hint("run this again"));
    }
    Ok(())
}
