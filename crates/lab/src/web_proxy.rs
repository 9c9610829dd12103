//! An office's HTTP proxy, as `HTTPS_PROXY` names one. It leads only to the lab's public address, for which
//! every name under `.test` stands too.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::serve::Server;
use crate::{Certificate, Lab, lock};

pub struct WebProxy {
    tunnels: Arc<Mutex<Vec<SocketAddr>>>,
    scheme: &'static str,
    server: Server,
}

impl WebProxy {
    pub fn start(lab: &Lab) -> Result<Self> {
        Self::listen(lab, None)
    }

    pub fn start_with_tls(lab: &Lab, certificate: &Certificate) -> Result<Self> {
        Self::listen(lab, Some(certificate.server_config(None)?))
    }

    fn listen(lab: &Lab, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        let tunnels = Arc::<Mutex<Vec<SocketAddr>>>::default();
        let public = lab.public_address();
        let noted = tunnels.clone();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let server = Server::tcp(lab, public, move |client| {
            let noted = noted.clone();
            let tls = tls.clone();
            async move {
                match tls {
                    Some(tls) => carry(TlsAcceptor::from(tls).accept(client).await?, public, &noted).await,
                    None => carry(client, public, &noted).await,
                }
            }
        })?;
        Ok(Self { tunnels, scheme, server })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.server.address)
    }

    /// Where each tunnel since the last call led.
    pub fn take_tunnels(&self) -> Vec<SocketAddr> {
        std::mem::take(&mut lock(&self.tunnels))
    }
}

async fn carry(
    client: impl AsyncRead + AsyncWrite + Unpin,
    public: Ipv4Addr,
    noted: &Mutex<Vec<SocketAddr>>,
) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()?.rsplit_once(':'));
    let (host, port) = target.context("not a CONNECT")?;
    ensure!(host == public.to_string() || host.to_lowercase().ends_with(".test"), "only the lab is served");
    let target = SocketAddr::from((public, port.parse()?));
    lock(noted).push(target);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await.map(drop)?)
}
