//! A logged-in SSH session as a [`Link`]: one `direct-tcpip` channel for each stream.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use kreach_net::{Failure, Opaque, Stream, Target};
use kreach_route::backlog::{Backlog, Feed, Pressure};
use kreach_route::{Link, PoolSizing, backlog};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelOpenFailure, Disconnect};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::handshake::Session;
use super::login::Effort;

/// sshd itself waits minutes for a target that drops packets.
const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(100);
const CLOSE_GRACE: Duration = Duration::from_secs(3);
/// A target that sends more than this to a client that has left is not about to close.
const DISCARDED_MESSAGES: usize = 16;
/// At a few KiB each, this many are worth a new session.
const MOST_LEAKED: usize = 500;
/// russh and sshd both walk all of a session's channels for each packet, and sshd often has only 1,024 files.
const MOST_CHANNELS: usize = 1000;

pub(crate) struct SshLink {
    pub session: Opaque<Arc<Session>>,
    pub pressure: Arc<Pressure>,
    /// Channels that russh will remember for as long as the session lasts.
    leaked: Arc<AtomicUsize>,
    effort: Effort,
}

impl SshLink {
    pub(crate) fn new(session: Session, effort: Effort) -> Self {
        Self { session: Opaque::new(session.into()), pressure: Arc::default(), leaked: Arc::default(), effort }
    }
}

#[async_trait]
impl Link for SshLink {
    async fn open(&self, target: &Target) -> Result<Stream, Failure> {
        let session = Arc::clone(&self.session);
        let wanted = target.clone();
        // Made before the channel, so that the link hurries past a stalled download to the server's confirmation.
        let (feed, backlog) = backlog::channel(&self.pressure);
        let leaked = self.leaked.clone();
        let (opened, opening) = oneshot::channel();
        let session_ended = session.transport.ended().clone();
        // Boxed, since `run_until_cancelled_owned` keeps room for three copies of its future, for every connection.
        let channel_life = Box::pin(async move {
            match open_channel(&session, &wanted).await {
                Ok(channel) => {
                    let _ = opened.send(Ok(ChannelStream { backlog, writer: Box::pin(channel.make_writer()) }));
                    drain(channel, feed, &leaked).await;
                }
                Err(error) => drop(opened.send(Err(error))),
            }
        });
        // A task, so that a channel confirmed after its caller has left is still closed.
        tokio::spawn(session_ended.run_until_cancelled_owned(channel_life));
        let cannot = |why: &str| Failure::rejected(format!("the server cannot connect to {target}: {why}"));
        match timeout(OPEN_TIMEOUT, opening).await {
            Ok(Ok(Ok(stream))) => Ok(Box::new(stream)),
            Ok(Ok(Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited)))) => {
                Err(cannot("it is not allowed to")
                    .with_hint("check AllowTcpForwarding and PermitOpen in its sshd_config"))
            }
            Ok(Ok(Err(russh::Error::ChannelOpenFailure(_)))) => {
                Err(cannot("the name is unknown there, or the port is closed")
                    .with_hint("check both from that machine, and its limit on open files"))
            }
            Err(_) => Err(cannot("no answer").with_hint("check that the target's firewall admits that machine")),
            _ => Err(lost()),
        }
    }

    fn accepts(&self, _: &Target) -> bool {
        if self.effort == Effort::OneTime {
            return true;
        }
        // Each channel's task holds the session.
        let is_full = self.effort == Effort::Unattended && Arc::strong_count(&self.session) > MOST_CHANNELS;
        !is_full && !self.pressure.is_congested() && self.leaked.load(Ordering::Relaxed) < MOST_LEAKED
    }

    fn is_backed_up(&self) -> bool {
        self.pressure.is_spilling()
    }

    /// A download fills the server's send buffer, and every other channel waits behind it.
    fn sizing(&self) -> Option<PoolSizing> {
        (self.effort == Effort::Unattended).then_some(PoolSizing {
            most_links: 2,
            bulk_bytes: 2 << 20,
            splits_bursts: false,
        })
    }

    async fn ping(&self) {
        let paused = async {
            while !self.pressure.is_paused() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        // Any bytes from the server count as an answer, since the ping's reply may be queued behind a download.
        tokio::select! {
            biased;
            () = self.session.transport.heard() => {}
            () = paused => {}
            _ = self.session.handle.send_ping() => {}
        }
    }

    async fn ended(&self) -> Failure {
        self.session.transport.ended().cancelled().await;
        self.session.transport.failure().unwrap_or_else(lost)
    }

    async fn close(&self) {
        let goodbye = async {
            let _ = self.session.handle.disconnect(Disconnect::ByApplication, "", "").await;
            self.ended().await
        };
        let _ = timeout(GOODBYE_TIMEOUT, goodbye).await;
        self.session.transport.hang_up();
    }
}

/// sshd compares names with `PermitOpen` letter for letter, and its list may have either spelling.
async fn open_channel(session: &Session, target: &Target) -> Result<Channel<Msg>, russh::Error> {
    let open = |host| session.handle.channel_open_direct_tcpip(host, target.port().into(), "127.0.0.1", 0);
    match open(target.written_host()).await {
        Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited))
            if target.written_host() != target.host() =>
        {
            open(target.host()).await
        }
        opened => opened,
    }
}

pub(crate) fn lost() -> Failure {
    Failure::unreachable("the SSH connection was lost")
}

/// Reads a channel without pause: russh stops the whole session while any one channel's queue is full.
async fn drain(channel: Channel<Msg>, feed: Feed, leaked: &AtomicUsize) {
    let (mut incoming, outgoing) = channel.split();
    let mut abandoned = pin!(feed.abandoned());
    loop {
        tokio::select! {
            message = incoming.wait() => match message {
                Some(ChannelMsg::Data { data }) => feed.push(data).await,
                Some(ChannelMsg::Eof) => feed.finish(Ok(())),
                Some(ChannelMsg::Close) | None => return,
                Some(_) => {}
            },
            () = &mut abandoned => break,
        }
    }
    // russh forgets a channel only if the server closes it first, as it does once the target has seen our end.
    let closed_by_server = async {
        let mut allowance = DISCARDED_MESSAGES;
        while allowance > 0 && !matches!(incoming.wait().await, Some(ChannelMsg::Close) | None) {
            allowance -= 1;
        }
        allowance > 0
    };
    let closed = timeout(CLOSE_GRACE, async { tokio::join!(outgoing.eof(), closed_by_server).1 }).await;
    if closed != Ok(true) {
        drop(incoming);
        leaked.fetch_add(1, Ordering::Relaxed);
        let _ = outgoing.close().await;
    }
}

struct ChannelStream {
    backlog: Backlog,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
}

impl AsyncRead for ChannelStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.backlog).poll_read(cx, buf)
    }
}

impl AsyncWrite for ChannelStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.backlog.check_writable(cx)?;
        self.writer.as_mut().poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.backlog.check_writable(cx)?;
        self.writer.as_mut().poll_shutdown(cx)
    }
}
