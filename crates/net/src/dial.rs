//! The [`Dial`] contract, and plain TCP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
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
        DirectFrom(vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]).dial(target).await
    }
}

/// TCP from the first of these local addresses that is of the target's family. A family with none is not tried.
#[derive(Debug, Clone)]
pub struct DirectFrom(pub Vec<IpAddr>);

#[async_trait]
impl Dial for DirectFrom {
    async fn dial(&self, target: &Target) -> Result<Stream, Failure> {
        let connecting = async {
            let found = lookup_host((target.host(), target.port())).await;
            let addresses: Vec<_> = found.map(Iterator::collect).unwrap_or_default();
            if addresses.is_empty() {
                return Err(Failure::unreachable(format!("cannot resolve {}", target.host()))
                    .with_hint("check the name, and that this machine's DNS knows it"));
            }
            let with_source = |to: SocketAddr| Some((*self.0.iter().find(|from| from.is_ipv4() == to.is_ipv4())?, to));
            let ways = addresses.into_iter().filter_map(with_source).collect();
            first_to_connect(ways, |(from, to)| connect(from, to)).await.map_err(|error| cannot_connect(target, &error))
        };
        match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(connected) => Ok(Box::new(PromptAck(connected?))),
            Err(_) => Err(cannot_connect(target, &io::ErrorKind::TimedOut.into())),
        }
    }
}

/// Tries the next address as soon as one fails or has had its head start.
async fn first_to_connect<A, T, F>(addresses: Vec<A>, connect: impl Fn(A) -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::ErrorKind::AddrNotAvailable.into();
    loop {
        attempts.extend(untried.next().map(&connect));
        tokio::select! {
            finished = attempts.next() => match finished {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(ADDRESS_STAGGER), if untried.len() > 0 => {}
        }
    }
}

async fn connect(from: IpAddr, to: SocketAddr) -> io::Result<TcpStream> {
    let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if !from.is_unspecified() {
        socket.bind((from, 0).into())?;
    }
    let stream = socket.connect(to).await?;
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

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    async fn time_to_connect(addresses: &[&str]) -> io::Result<Duration> {
        let connect = async |address| match address {
            "refuses" => Err(io::ErrorKind::ConnectionRefused.into()),
            "drops" => std::future::pending().await,
            _ => Ok(()),
        };
        let started = Instant::now();
        first_to_connect(addresses.to_vec(), connect).await.map(|()| started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_silent_address_delays_the_next() {
        assert_eq!(time_to_connect(&["refuses", "refuses", "accepts"]).await.unwrap(), Duration::ZERO);
        assert_eq!(time_to_connect(&["drops", "refuses", "accepts"]).await.unwrap(), ADDRESS_STAGGER);
        assert_eq!(time_to_connect(&["refuses"; 2]).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }
}
