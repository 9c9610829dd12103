//! Drafts from the clusters that a cloud login can see.

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use kreach_cloud::aws::{self, Aws, AwsError, AwsSettings, ec2, eks};
use kreach_cloud::azure::{Account, Azure, Subscription, aks};
use kreach_google::projects::{self, Project};
use kreach_google::{Google, gke};
use kreach_net::Failure;
use kreach_values::Clouds;
use serde_json::json;

use super::draft::Draft;

const PROJECTS_AT_ONCE: usize = 16;

/// A failure is a part of the account that could not be read.
pub type Found = Vec<Result<Draft, Failure>>;

/// With no regions, all that the account has turned on.
pub async fn from_aws(clouds: &Clouds, profile: Option<&str>, regions: &[String]) -> Result<Found, Failure> {
    let region = Some(regions.first().cloned().map_or_else(|| aws::usual_region(profile), Ok)?);
    let aws = clouds.aws(AwsSettings { region, profile: profile.map(str::to_owned), role_arn: None }).await?;
    let regions = if regions.is_empty() { ec2::enabled_regions(&aws).await? } else { regions.to_vec() };
    let in_region = async |region: &String| match eks_clusters(&aws.in_region(region)?, profile).await {
        Ok(drafts) => Ok(drafts),
        Err(error) => Err(Failure::from(error).in_step(region)),
    };
    Ok(flatten(join_all(regions.iter().map(in_region)).await))
}

async fn eks_clusters(aws: &Aws, profile: Option<&str>) -> Result<Vec<Draft>, AwsError> {
    let draft = async |name: &String| {
        let cluster = eks::describe_cluster(aws, name).await?;
        let source = json!({ "name": name, "region": aws.region(), "profile": profile });
        Ok(Draft { context: cluster.arn, server: cluster.endpoint, ..Draft::new(name, ("eks", source)) })
    };
    try_join_all(eks::list_clusters(aws).await?.iter().map(draft)).await
}

/// From every subscription of the login's tenant.
pub async fn from_azure(clouds: &Clouds) -> Result<Found, Failure> {
    let azure = clouds.azure()?;
    let subscriptions = azure.subscriptions(&Account::Default).await?;
    Ok(flatten(join_all(subscriptions.iter().map(|subscription| aks_clusters(&azure, subscription))).await))
}

async fn aks_clusters(azure: &Azure, subscription: &Subscription) -> Result<Vec<Draft>, Failure> {
    let draft = |aks::Cluster { id, .. }| {
        let source = json!({ "name": id.name(), "resource-group": id.group(), "subscription": id.subscription() });
        Draft { context: id.to_string(), ..Draft::new(id.name(), ("aks", source)) }
    };
    Ok(aks::list(azure, subscription).await?.into_iter().map(draft).collect())
}

/// From every project that the login can see.
pub async fn from_google(clouds: &Clouds) -> Result<Found, Failure> {
    let google = clouds.google()?;
    let projects = projects::search(&google).await?;
    let listed = stream::iter(&projects).map(|project| gke_clusters(&google, project)).buffered(PROJECTS_AT_ONCE);
    Ok(flatten(listed.collect().await))
}

async fn gke_clusters(google: &Google, project: &Project) -> Result<Vec<Draft>, Failure> {
    let listing = gke::list(google, project).await?;
    listing.check_is_whole()?;
    let draft = |cluster: &gke::Cluster| {
        let source = json!({ "project": project.project_id, "location": cluster.location, "name": cluster.name });
        let context = format!("{}/{}/{}", project.project_id, cluster.location, cluster.name);
        Draft { context, ..Draft::new(&cluster.name, ("gke", source)) }
    };
    Ok(listing.clusters.iter().map(draft).collect())
}

fn flatten(parts: Vec<Result<Vec<Draft>, Failure>>) -> Found {
    let each = |part: Result<Vec<Draft>, Failure>| match part {
        Ok(drafts) => drafts.into_iter().map(Ok).collect(),
        Err(failure) => vec![Err(failure)],
    };
    parts.into_iter().flat_map(each).collect()
}
