//! EC2 instances.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{EC2, Filter, VERSION, describe, items, tags};
use crate::aws::{Aws, AwsError, Operation};

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub instance_id: String,
    pub instance_state: InstanceState,
    /// When it was last started.
    pub launch_time: Timestamp,
}

#[derive(Debug, Clone, Deserialize)]
pub struct InstanceState {
    /// `pending`, `running`, `stopping`, `stopped`, `shutting-down` or `terminated`.
    pub name: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InstanceDetails {
    pub instance_id: String,
    pub instance_state: InstanceState,
    /// When it was last started.
    pub launch_time: Timestamp,
    /// `spot`, for one that AWS may take back.
    pub instance_lifecycle: Option<String>,
    pub instance_type: Option<String>,
    pub vpc_id: Option<String>,
    pub subnet_id: Option<String>,
    pub private_ip_address: Option<String>,
    #[serde(rename = "tagSet", default, deserialize_with = "tags")]
    pub tags: BTreeMap<String, String>,
}

impl InstanceDetails {
    pub fn is_in(&self, states: &[&str]) -> bool {
        states.contains(&&*self.instance_state.name)
    }
}

pub async fn describe_instances(aws: &Aws, filters: &[Filter]) -> Result<Vec<Instance>, AwsError> {
    describe_as(aws, filters).await
}

pub async fn describe_instance_details(aws: &Aws, filters: &[Filter]) -> Result<Vec<InstanceDetails>, AwsError> {
    describe_as(aws, filters).await
}

async fn describe_as<T: DeserializeOwned>(aws: &Aws, filters: &[Filter]) -> Result<Vec<T>, AwsError> {
    #[derive(Deserialize)]
    #[serde(bound = "T: DeserializeOwned")]
    struct Reservation<T> {
        #[serde(rename = "instancesSet", default = "Vec::new", deserialize_with = "items")]
        instances: Vec<T>,
    }
    let reservations: Vec<Reservation<T>> = describe(aws, "DescribeInstances", filters).await?;
    Ok(reservations.into_iter().flat_map(|reservation| reservation.instances).collect())
}

/// Does nothing to one that is running.
pub async fn start_instance(aws: &Aws, id: &str) -> Result<(), AwsError> {
    let parameters = [("InstanceId.1".to_owned(), id.to_owned())];
    aws.query::<IgnoredAny>(&Operation::read(EC2, "StartInstances", id), VERSION, &parameters).await.map(drop)
}
