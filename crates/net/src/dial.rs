//! The [`Dial`] contract, and plain TCP.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::select_ok;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use crate::prompt_ack::PromptAck;
use crate::{Failure, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// RFC 8305's head start for each address over the next.
const ADDRESS_STAGGER: Duration = Duration::from_millis(250);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Bytes to and from a target. A read ends cleanly only when the target closed; a lost hop is an error.
/// `shutdown` is a half-close where the transport has one, and dropping the stream closes it.
pub type Stream = Box<dyn Io>;

/// A way to reach targets.
#[async_trait]
pub trait Dial: Send + Sync {
    /// Opens a stream. No client bytes have been sent yet, so a caller may cancel this or run two at once.
    async fn dial(&self, target: &Target) -> Result<Stream, Failure>;
}

/// TCP from this machine.
#[derive(Debug, Clone, Copy)]
pub struct Direct;

#[async_trait]
impl Dial for Direct {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let connecting = async {
            let found = lookup_host((target.host(), target.port())).await;
            let addresses: Vec<_> = found.map(Iterator::collect).unwrap_or_default();
            if addresses.is_empty() {
                return Err(Failure::unreachable(format!("cannot resolve {}", target.host()))
                    .with_hint("check the name, and that this machine's DNS knows it"));
            }
            let attempts = (0..).zip(addresses).map(|(rank, address)| Box::pin(connect(address, rank)));
            select_ok(attempts).await.map_err(|error| cannot_connect(target, &error))
        };
        match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(connected) => Ok(Box::new(PromptAck(connected?.0))),
            Err(_) => Err(cannot_connect(target, &io::ErrorKind::TimedOut.into())),
        }
    }
}

async fn connect(address: SocketAddr, rank: u32) -> io::Result<TcpStream> {
    if rank > 0 {
        sleep(ADDRESS_STAGGER * rank).await;
    }
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(10));
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    Ok(stream)
}

fn cannot_connect(target: &Target, error: &io::Error) -> Failure {
    let hint = match error.kind() {
        io::ErrorKind::ConnectionRefused => "check the port, and that the server is running",
        io::ErrorKind::TimedOut => "check that its firewall or security group admits this machine",
        _ => "check this machine's network",
    };
    Failure::unreachable(format!("cannot connect to {target}: {error}")).with_hint(hint)
}
