//! An office's HTTP proxy, as `HTTPS_PROXY` names one. It leads only to the lab's public address.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::serve::Server;
use crate::{Lab, lock};

pub struct WebProxy {
    tunnels: Arc<Mutex<Vec<SocketAddr>>>,
    server: Server,
}

impl WebProxy {
    pub fn start(lab: &Lab) -> Result<Self> {
        let (tunnels, public) = (Arc::<Mutex<Vec<SocketAddr>>>::default(), lab.public_address());
        let noted = tunnels.clone();
        let server = Server::tcp(lab, public, move |client| {
            let noted = noted.clone();
            async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
                let target: SocketAddr = target.context("not a CONNECT")?.parse()?;
                ensure!(target.ip() == public, "only the lab is served");
                lock(&noted).push(target);
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                Ok(tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?)
                    .await
                    .map(drop)?)
            }
        })?;
        Ok(Self { tunnels, server })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// Where each tunnel since the last call led.
    pub fn take_tunnels(&self) -> Vec<SocketAddr> {
        std::mem::take(&mut lock(&self.tunnels))
    }
}
