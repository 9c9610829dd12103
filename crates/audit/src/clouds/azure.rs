//! Azure: the subscriptions of every tenant, and the AKS clusters in each.

use std::collections::BTreeMap;

use futures_util::future::join;
use futures_util::{StreamExt, stream};
use kreach_cloud::azure::{Account, Azure, Permission, Subscription, aks};
use kreach_net::Failure;
use serde_json::json;
use wildmatch::WildMatch;

use super::{Audit, EVERYTHING};
use crate::cluster::{Cloud, Cluster, Door};
use crate::report::Report;

const SUBSCRIPTIONS_AT_ONCE: usize = 8;
const READ_CLUSTERS: &str = "Microsoft.ContainerService/managedClusters/read";

/// `None` if there is no login.
pub(super) async fn read(audit: &Audit<'_>) -> Result<Option<Report>, Failure> {
    let azure = &Azure::load(audit.dial.clone())?;
    if !azure.has_login().await {
        return Ok(None);
    }
    let mut reports = Vec::new();
    let mut subscriptions: Vec<_> = audit.selection.subscriptions.iter().map(|id| Subscription::named(id)).collect();
    if subscriptions.is_empty() {
        for account in azure.accounts().await? {
            match (azure.subscriptions(&account).await, account) {
                (Ok(found), _) => subscriptions.extend(found),
                (Err(failure), Account::Tenant(id)) => {
                    reports.push(Report::unknown(Cloud::Azure, &format!("tenant {id}"), failure));
                }
                (Err(failure), _) => reports.push(Report::unknown(Cloud::Azure, EVERYTHING, failure)),
            }
        }
    }
    // A subscription that is delegated to another tenant shows in both.
    let distinct: BTreeMap<_, _> = subscriptions.iter().map(|subscription| (&subscription.id, subscription)).collect();
    let read = stream::iter(distinct.into_values()).map(async |subscription| {
        let report = read_subscription(azure, subscription).await;
        (audit.on_scope)();
        report
    });
    reports.extend(read.buffer_unordered(SUBSCRIPTIONS_AT_ONCE).collect::<Vec<_>>().await);
    Ok(Some(reports.into_iter().collect()))
}

async fn read_subscription(azure: &Azure, subscription: &Subscription) -> Report {
    let (listed, allowed) = join(aks::list(azure, subscription), check_sees_all(azure, subscription)).await;
    let mut outcomes = Vec::new();
    for found in listed.iter().flatten() {
        let name = found.id.name();
        outcomes.push(cluster(found).map_err(|failure| failure.in_step(name)));
        let doubt = || Failure::rejected("its last change failed, so what it shows may not be in force").in_step(name);
        outcomes.extend(found.has_failed().then(doubt).map(Err));
    }
    outcomes.extend(listed.err().or(allowed.err()).map(Err));
    Report::of_outcomes(Cloud::Azure, &subscription.id, outcomes)
}

/// Resource Manager leaves out the clusters that the caller may not read, and gives no sign of it.
async fn check_sees_all(azure: &Azure, subscription: &Subscription) -> Result<(), Failure> {
    if azure.permissions(subscription).await?.iter().any(reads_clusters) {
        return Ok(());
    }
    Err(Failure::denied("the login may not read every cluster here, and Azure hides those that it may not")
        .with_hint("give it the Reader role on the subscription"))
}

fn reads_clusters(permission: &Permission) -> bool {
    let covers = |pattern: &String| WildMatch::new_case_insensitive(pattern).matches(READ_CLUSTERS);
    permission.actions.iter().any(covers) && !permission.not_actions.iter().any(covers)
}

fn cluster(found: &aks::Cluster) -> Result<Cluster, Failure> {
    let mut doors = match found.public_network_access() {
        _ if found.is_private() => vec![Door::PrivateEndpoint],
        "Disabled" => vec![Door::PrivateEndpoint],
        "Enabled" => vec![Door::public(found.authorized_ranges())?],
        other => return Err(Failure::invalid(format!("kreach cannot tell whom publicNetworkAccess {other} admits"))),
    };
    if found.has_vnet_integration() && !doors.contains(&Door::PrivateEndpoint) {
        doors.push(Door::PrivateEndpoint);
    }
    doors.extend(found.takes_run_command().then_some(Door::RunCommand));
    let id = &found.id;
    let target = json!({ "subscription": id.subscription(), "resourceGroup": id.group(), "name": id.name() });
    let place = [id.subscription(), found.location(), id.name()];
    Ok(Cluster::new(Cloud::Azure, id.to_string(), place, target).with_doors(doors))
}
