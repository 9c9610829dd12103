//! The `instance-connect` hop: an EC2 Instance Connect Endpoint, with one WebSocket for each stream. It leads only to
//! SSH, and lets the `ssh` hop after it log in with a key that lasts a minute.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Response, StatusCode};
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::ec2::{self, Filter};
use kreach_cloud::aws::instance_connect::{self, Endpoint};
use kreach_net::websocket::{self, Message, UpgradeError, WebSocket};
use kreach_net::{Dial, Failure, Stream, Target};
use kreach_values::Value;
use kreach_values::spec::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use super::ssm::bastion::checked_id;
use super::{Hop, HopContext, Place, ViaForm, ViaUrl};
use crate::context::AwsChoice;
use crate::{AdmittedKey, Connect, Link, Stateless};

/// The most that the AWS CLI sends in one message.
const MAX_MESSAGE_BYTES: usize = 65_000;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct InstanceConnectSpec {
    /// The instance's id.
    instance: Value,
    /// The endpoint's id. Without it: one in the instance's subnet, else any in its VPC.
    endpoint: Option<Value>,
    /// The instance's region. Without it: the cluster's.
    region: Option<Value>,
    /// The AWS profile to call it with. Without it: the cluster's.
    profile: Option<Value>,
    /// A role to assume for that. Without it: the cluster's.
    role_arn: Option<Value>,
}

impl Hop for InstanceConnectSpec {
    fn label(&self) -> String {
        format!("instance-connect {}", self.instance.literal().unwrap_or_default()).trim_end().to_owned()
    }

    fn check(&self, place: &Place<'_>) -> Result<(), Problem> {
        if place.after.is_none() {
            return Err(Problem::new("`instance-connect` leads only to SSH", "follow it with `ssh: {user: ec2-user}`"));
        }
        self.instance.check(checked_id)
    }

    fn ends_on_a_machine(&self) -> bool {
        true
    }

    fn values(&self) -> Vec<&Value> {
        [&self.endpoint, &self.region, &self.profile, &self.role_arn]
            .into_iter()
            .flatten()
            .chain([&self.instance])
            .collect()
    }

    fn via_form() -> Option<ViaForm<Self>> {
        let parse = |url: ViaUrl<'_>| {
            Ok(Self { instance: url.rest.into(), endpoint: None, region: None, profile: None, role_arn: None })
        };
        Some(ViaForm { schemes: &["instance-connect"], usage: &["instance-connect://INSTANCE"], parse })
    }

    fn build(&self, hop: HopContext) -> Box<dyn Connect> {
        Box::new(InstanceConnect { spec: self.clone(), hop })
    }
}

struct InstanceConnect {
    spec: InstanceConnectSpec,
    hop: HopContext,
}

#[async_trait]
impl Connect for InstanceConnect {
    async fn connect(&self, _: &Target) -> Result<Arc<dyn Link>, Failure> {
        let (aws, id) = tokio::try_join!(self.aws(), self.instance())?;
        let found = ec2::describe_instance_details(&aws, &[Filter::new("instance-id", [&id])]).await?;
        let instance = found.into_iter().find(|instance| instance.is_in(&["pending", "running"])).ok_or_else(|| {
            Failure::missing(format!("the instance {id} is not running in {}", aws.region()))
                .with_hint("start it, or check the hop's keys, region and profile")
        })?;
        let address =
            instance.private_ip_address.ok_or_else(|| Failure::invalid(format!("{id} has no IPv4 address")))?;

        let filter = match self.hop.context.resolver.optional(self.spec.endpoint.as_ref()).await? {
            Some(endpoint) => Filter::new("instance-connect-endpoint-id", [endpoint]),
            None => Filter::new("vpc-id", [instance.vpc_id.unwrap_or_default()]),
        };
        let endpoints = instance_connect::endpoints(&aws, filter).await?;
        let nearest = endpoints.into_iter().min_by_key(|endpoint| endpoint.subnet_id != instance.subnet_id);
        let endpoint = nearest.ok_or_else(|| {
            Failure::missing(format!("there is no Instance Connect Endpoint for {id}"))
                .with_hint("make one in its VPC with `aws ec2 create-instance-connect-endpoint`, or check `endpoint`")
        })?;
        Ok(Arc::new(Stateless(Tunnels { aws, endpoint, address })))
    }

    fn refusals_can_lock_out(&self) -> bool {
        false
    }

    async fn machine(&self) -> Result<Option<String>, Failure> {
        self.instance().await.map(Some)
    }

    fn installs_keys(&self) -> bool {
        true
    }

    async fn admit_key(&self, user: Option<&str>, public_key: &str) -> Result<AdmittedKey, Failure> {
        let user = user.unwrap_or("ec2-user").to_owned();
        let (aws, id) = tokio::try_join!(self.aws(), self.instance())?;
        instance_connect::send_public_key(&aws, &id, &user, public_key).await?;
        let hint = "check the `user`, and that the instance has the ec2-instance-connect package";
        Ok(AdmittedKey { user, known_by: tokio::time::Instant::now(), hint })
    }
}

impl InstanceConnect {
    async fn aws(&self) -> Result<Aws, Failure> {
        let InstanceConnectSpec { region, profile, role_arn, .. } = self.spec.clone();
        self.hop.context.aws(&AwsChoice { region, profile, role_arn }).await?.through(self.hop.cloud_dial())
    }

    async fn instance(&self) -> Result<String, Failure> {
        checked_id(&self.hop.context.resolver.text(&self.spec.instance).await?)
    }
}

struct Tunnels {
    aws: Aws,
    endpoint: Endpoint,
    /// The instance's private address.
    address: String,
}

#[async_trait]
impl Dial for Tunnels {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        if !target.is_loopback() {
            return Err(Failure::invalid(format!("it leads only to its own instance, not to {target}"))
                .with_hint("leave `host` out of the `ssh` hop after it"));
        }
        let url = instance_connect::tunnel_url(&self.aws, &self.endpoint, &self.address, target.port()).await?;
        match websocket::connect(self.aws.http().connector(), &url, HeaderMap::new()).await {
            Ok(socket) => Ok(as_stream(socket)),
            Err(UpgradeError::Failed(failure)) => Err(failure),
            Err(UpgradeError::Refused(reply)) => Err(self.explain(&reply)),
        }
    }
}

impl Tunnels {
    fn explain(&self, reply: &Response<Bytes>) -> Failure {
        let id = &self.endpoint.id;
        // The body of a refused signature may quote the request, and with it the session token.
        if reply.status() == StatusCode::FORBIDDEN {
            return Failure::denied(format!("{id} refused the tunnel (403)"))
                .with_hint("allow ec2-instance-connect:OpenTunnel on that endpoint in the caller's IAM policy");
        }
        let reason: String = String::from_utf8_lossy(reply.body()).chars().take(300).collect();
        Failure::unreachable(format!("{id} answered {}: {reason}", reply.status()))
            .with_hint("check that the instance's security group admits the endpoint on port 22")
    }
}

fn as_stream(socket: WebSocket) -> Stream {
    let (outgoing, incoming) = socket.split();
    let data = incoming.map(|message| match message.map_err(io::Error::other)? {
        Message::Binary(data) => Ok(data),
        Message::Close(Some(close)) if close.code != CloseCode::Normal => {
            Err(io::Error::other(Failure::unreachable(format!("the endpoint closed the tunnel: {}", close.reason))))
        }
        Message::Text(_) => Err(io::ErrorKind::InvalidData.into()),
        _ => Ok(Bytes::new()),
    });
    let messages = outgoing.sink_map_err(io::Error::other).with_flat_map(|data: Bytes| {
        let parts: Vec<_> =
            data.chunks(MAX_MESSAGE_BYTES).map(|part| Ok(Message::Binary(data.slice_ref(part)))).collect();
        futures_util::stream::iter(parts)
    });
    Box::new(tokio::io::join(StreamReader::new(data), SinkWriter::new(CopyToBytes::new(messages))))
}
