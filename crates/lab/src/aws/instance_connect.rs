//! A stand-in for EC2 Instance Connect: one endpoint, and one instance whose port 22 is a real sshd.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::create_response;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use super::ssm::Instance;
use super::{Call, Cloud, Service};
use crate::serve::{self, Response};
use crate::{Lab, Sshd, lock};

const MAX_MESSAGE_BYTES: usize = 65_000;

pub struct InstanceConnect {
    pub sshd: Sshd,
    /// Each key that was sent, with its user. Only the last can log in.
    pub keys: Mutex<Vec<(String, String)>>,
    dns_name: String,
}

impl InstanceConnect {
    pub const ENDPOINT: &str = "eice-0123456789abcdef0";

    pub fn start(lab: &Lab, cloud: &Cloud) -> Result<Arc<Self>> {
        let sshd = Sshd::start(lab, Ipv4Addr::LOCALHOST)?;
        sshd.authorize(&[])?;
        let service = Arc::new(Self { sshd, keys: Mutex::default(), dns_name: cloud.url().replace("https://", "") });
        cloud.serve(service.clone());
        Ok(service)
    }

    fn describe(&self, call: &Call) -> Response {
        if call.parameter("MaxResults").is_some_and(|most| !most.parse().is_ok_and(|most: u32| most <= 50)) {
            return call.error(400, "InvalidParameterValue", "MaxResults must be at most 50");
        }
        let is_ours =
            call.parameter("Filter.1.Value.1").is_none_or(|value| [Self::ENDPOINT, Instance::VPC].contains(&&*value));
        let item = is_ours.then(|| {
            format!(
                "<item><instanceConnectEndpointId>{}</instanceConnectEndpointId><state>create-complete</state>\
                 <dnsName>{}</dnsName><vpcId>{}</vpcId></item>",
                Self::ENDPOINT,
                self.dns_name,
                Instance::VPC
            )
        });
        let set = format!("<instanceConnectEndpointSet>{}</instanceConnectEndpointSet>", item.unwrap_or_default());
        let root = "DescribeInstanceConnectEndpointsResponse";
        serve::reply(200, "text/xml", format!("<{root}>{set}</{root}>"))
    }

    fn send_key(&self, call: &Call) -> Response {
        let input = call.json();
        let [user, key] = ["InstanceOSUser", "SSHPublicKey"].map(|name| input[name].as_str().unwrap_or_default());
        if user.is_empty() || !(80..=4096).contains(&key.len()) || self.sshd.authorize(&[key]).is_err() {
            return call.error(400, "InvalidArgsException", "The user or the key is not valid.");
        }
        lock(&self.keys).push((user.to_owned(), key.to_owned()));
        serve::json(200, &json!({ "RequestId": "1", "Success": true }))
    }

    fn open_tunnel(&self, call: &Call) -> Response {
        if let Some(refusal) = call.authorize("OpenTunnel", Self::ENDPOINT) {
            return refusal;
        }
        let wanted = [
            ("instanceConnectEndpointId", Self::ENDPOINT),
            ("remotePort", "22"),
            ("privateIpAddress", Instance::ADDRESS),
        ];
        if let Some((name, _)) = wanted.into_iter().find(|(name, value)| call.parameter(name).as_deref() != Some(value))
        {
            return serve::reply(400, "text/plain", format!("The specified {name} is not valid."));
        }
        let Ok(accepted) = create_response(&call.request.clone().map(drop)) else {
            return serve::reply(400, "text/plain", "not a WebSocket upgrade");
        };
        tokio::spawn(carry(hyper::upgrade::on(call.request.clone()), self.sshd.port));
        accepted.map(|()| serve::reply(101, "text/plain", "").into_body())
    }
}

async fn carry(client: OnUpgrade, port: u16) -> Result<()> {
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    let socket = WebSocketStream::from_raw_socket(TokioIo::new(client.await?), Role::Server, Some(limits)).await;
    let (mut to_client, mut from_client) = socket.split();
    let (mut from_sshd, mut to_sshd) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?.into_split();
    let up = async {
        while let Some(message) = from_client.next().await {
            match message? {
                Message::Binary(data) => to_sshd.write_all(&data).await?,
                Message::Text(_) => bail!("a text frame"),
                _ => {}
            }
        }
        Ok(())
    };
    let down = async {
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        while let length @ 1.. = from_sshd.read(&mut buffer).await? {
            to_client.send(Message::binary(buffer[..length].to_vec())).await?;
        }
        Ok(to_client.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await?)
    };
    tokio::select! {
        ended = up => ended,
        ended = down => ended,
    }
}

impl Service for InstanceConnect {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        Box::pin(async move {
            match (&*call.service, call.action().as_deref(), call.request.uri().path()) {
                ("ec2", Some("DescribeInstanceConnectEndpoints"), _) => Some(self.describe(call)),
                ("ec2-instance-connect", Some("SendSSHPublicKey"), _) => Some(self.send_key(call)),
                ("ec2-instance-connect", None, "/openTunnel") => Some(self.open_tunnel(call)),
                _ => None,
            }
        })
    }
}
