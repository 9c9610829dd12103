//! A second private port for the API server, on which one test can make it slow without disturbing the others.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::serve::Server;
use crate::{Cluster, Lab};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Open,
    OpenUntilALargeRequest,
    Closed,
    OpenConnectionsOnly,
}

pub struct Valve {
    flow: watch::Sender<Flow>,
    server: Server,
}

impl Valve {
    pub fn start(lab: &Lab, cluster: &Cluster) -> Result<Self> {
        let flow = watch::Sender::new(Flow::Open);
        let shared = flow.clone();
        let port = cluster.port;
        let server = Server::tcp(lab, Ipv4Addr::LOCALHOST, move |client| carry(client, port, shared.clone()))?;
        Ok(Self { flow, server })
    }

    pub fn port(&self) -> u16 {
        self.server.address.port()
    }

    /// Holds back every reply.
    pub fn close(&self) {
        self.flow.send_replace(Flow::Closed);
    }

    /// Closes just before a request of 8 KiB or more passes, so that the API server acts on it unheard.
    pub fn close_at_a_large_request(&self) {
        self.flow.send_replace(Flow::OpenUntilALargeRequest);
    }

    pub fn open(&self) {
        self.flow.send_replace(Flow::Open);
    }

    /// Lets replies through on the connections that were open when it closed. New ones go on waiting.
    pub fn release_open_connections(&self) {
        self.flow.send_replace(Flow::OpenConnectionsOnly);
    }
}

async fn carry(mut client: TcpStream, port: u16, setting: watch::Sender<Flow>) -> Result<()> {
    let mut flow = setting.subscribe();
    flow.wait_for(|flow| matches!(flow, Flow::Open | Flow::OpenUntilALargeRequest)).await?;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let replies = async {
        let mut chunk = [0; 16 << 10];
        while let length @ 1.. = from_server.read(&mut chunk).await? {
            flow.wait_for(|flow| *flow != Flow::Closed).await?;
            to_client.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    let requests = async {
        let mut chunk = [0; 16 << 10];
        while let length @ 1.. = from_client.read(&mut chunk).await? {
            if length >= 8 << 10 && *setting.borrow() == Flow::OpenUntilALargeRequest {
                setting.send_replace(Flow::Closed);
            }
            to_server.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        requests = requests => requests,
        replies = replies => replies,
    }
}
