//! Google Cloud: the projects that the login can see, and the GKE clusters in each.

use futures_util::{StreamExt, stream};
use ipnet::IpNet;
use kreach_google::projects::{self, Project};
use kreach_google::{Google, gke};
use kreach_net::Failure;
use serde_json::json;

use super::Audit;
use crate::cluster::{Cloud, Cluster, Door};
use crate::report::Report;

const PROJECTS_AT_ONCE: usize = 16;

/// `None` if there is no login.
pub(super) async fn read(audit: &Audit<'_>) -> Result<Option<Report>, Failure> {
    let google = &Google::load(audit.dial.clone())?;
    if !google.has_login() {
        return Ok(None);
    }
    let mut reports = Vec::new();
    let named = &audit.selection.projects;
    let mut projects = if named.is_empty() { projects::search(google).await? } else { Vec::new() };
    for id in named {
        match projects::get(google, id).await {
            Ok(project) => projects.push(project),
            Err(failure) => reports.push(Report::unknown(Cloud::Google, id, failure)),
        }
    }
    let read = stream::iter(&projects).map(async |project| {
        let outcomes = read_project(google, project).await.unwrap_or_else(|failure| vec![Err(failure)]);
        (audit.on_scope)();
        Report::of_outcomes(Cloud::Google, &project.project_id, outcomes)
    });
    reports.extend(read.buffer_unordered(PROJECTS_AT_ONCE).collect::<Vec<_>>().await);
    Ok(Some(reports.into_iter().collect()))
}

async fn read_project(google: &Google, project: &Project) -> Result<Vec<Result<Cluster, Failure>>, Failure> {
    let listing = gke::list(google, project).await?;
    let read =
        |found: &gke::Cluster| cluster(found, &project.project_id).map_err(|failure| failure.in_step(&found.name));
    Ok(listing.clusters.iter().map(read).chain(listing.check_is_whole().err().map(Err)).collect())
}

fn cluster(found: &gke::Cluster, project: &str) -> Result<Cluster, Failure> {
    let mut doors = if found.has_public_endpoint() { public_doors(found.authorized_networks())? } else { Vec::new() };
    doors.extend(found.private_endpoint().map(|_| Door::PrivateEndpoint));
    doors.extend(found.dns_endpoint().map(|_| Door::DnsEndpoint));
    doors.extend(found.is_in_a_fleet().then_some(Door::ConnectGateway));
    let gke::Cluster { location, name, .. } = found;
    let id = gke::ClusterName::new(project, location, name)?.to_string();
    let target = json!({ "project": project, "location": location, "name": name });
    Ok(Cluster::new(Cloud::Google, id, [project, location, name], target).with_doors(doors))
}

fn public_doors(networks: &gke::AuthorizedNetworks) -> Result<Vec<Door>, Failure> {
    let mut doors = match &networks.cidr_blocks[..] {
        _ if !networks.enabled => vec![Door::PublicEndpoint { ranges: vec![IpNet::default()] }],
        // Unlike the other clouds, GKE then admits no outside address.
        [] => Vec::new(),
        blocks => vec![Door::public(blocks.iter().map(|block| &*block.cidr_block))?],
    };
    doors.extend(networks.gcp_public_cidrs_access_enabled.then_some(Door::GoogleCloud));
    Ok(doors)
}
