//! EC2 instances.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Filter, describe, items};
use crate::aws::{Aws, AwsError};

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

pub async fn describe_instances(aws: &Aws, filters: &[Filter]) -> Result<Vec<Instance>, AwsError> {
    #[derive(Deserialize)]
    struct Reservation {
        #[serde(rename = "instancesSet", default, deserialize_with = "items")]
        instances: Vec<Instance>,
    }
    let reservations: Vec<Reservation> = describe(aws, "DescribeInstances", filters).await?;
    Ok(reservations.into_iter().flat_map(|reservation| reservation.instances).collect())
}
