//! EC2 Instance Connect: its endpoints, the URL of a tunnel through one, and keys that last a minute.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Request, Uri};
use kreach_net::Failure;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::ec2::{self, Filter};
use super::{Aws, AwsError, Operation, Service, Signer};
use crate::path_segment;

pub const INSTANCE_CONNECT: Service = Service { id: "EC2 Instance Connect", name: "ec2-instance-connect" };
const USABLE_STATES: [&str; 4] = ["create-complete", "update-in-progress", "update-failed", "update-complete"];
const URL_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    #[serde(rename = "instanceConnectEndpointId")]
    pub id: String,
    pub subnet_id: Option<String>,
    dns_name: String,
}

/// The usable ones among those that match.
pub async fn endpoints(aws: &Aws, filter: Filter) -> Result<Vec<Endpoint>, AwsError> {
    let filters = [filter, Filter::new("state", USABLE_STATES)];
    ec2::describe_with(aws, "DescribeInstanceConnectEndpoints", &[("MaxResults", "50")], &filters).await
}

/// A signed WebSocket URL, which is good for one minute.
pub async fn tunnel_url(aws: &Aws, endpoint: &Endpoint, address: &str, port: u16) -> Result<Uri, Failure> {
    let url = format!(
        "wss://{}/openTunnel?instanceConnectEndpointId={}&remotePort={port}&privateIpAddress={}",
        endpoint.dns_name,
        path_segment(&endpoint.id),
        path_segment(address)
    );
    let request = Request::get(url).body(Bytes::new());
    let mut request = request.map_err(|_| Failure::invalid(format!("{} has no usable DNS name", endpoint.id)))?;
    let credentials = aws.credentials().await?;
    let signer = Signer { credentials, region: aws.region(), service: INSTANCE_CONNECT.name, time: SystemTime::now() };
    signer.sign(&mut request, Some(URL_LIFETIME))?;
    Ok(request.uri().clone())
}

/// The instance's sshd then accepts the key for 60 s.
pub async fn send_public_key(aws: &Aws, instance: &str, user: &str, key: &str) -> Result<(), AwsError> {
    let operation = Operation::read(INSTANCE_CONNECT, "SendSSHPublicKey", format!("the instance {instance}"));
    let input = json!({ "InstanceId": instance, "InstanceOSUser": user, "SSHPublicKey": key });
    aws.json::<IgnoredAny>(&operation, "AWSEC2InstanceConnectService", &input).await.map(drop)
}
