//! Carries one connection's bytes, and makes sure that a broken one ends as an error.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use kreach_cluster::Cluster;
use kreach_net::{Failure, FailureKind, Stream};
use kreach_os::lock;
use kreach_route::LossNotice;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::cuts::CutReporter;
use super::{Client, EventSender, RouteEventKind};

const CHUNK_BYTES: usize = 64 << 10;
/// Go's clients dial more connections than they use, so one that is dropped sooner than this was not waited for.
pub(super) const SPARE_DIAL: Duration = Duration::from_millis(800);

pub(super) struct Pump<'a> {
    pub cluster: &'a Cluster,
    pub to_api_server: bool,
    pub to_local_front: bool,
    pub opened_ahead: bool,
    pub client: Client,
    pub events: &'a EventSender,
    pub cut: CutReporter<'a>,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Activity {
    pub unanswered: Option<Unanswered>,
    pub answered_once: bool,
    pub client_finished: bool,
}

/// What the client has sent since the target last sent anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Unanswered {
    pub first_sent: Instant,
    pub last_sent: Instant,
}

impl Activity {
    fn client_sent(&mut self) {
        let now = Instant::now();
        let first_sent = self.unanswered.map_or(now, |earlier| earlier.first_sent);
        self.unanswered = Some(Unanswered { first_sent, last_sent: now });
    }

    fn target_sent(&mut self) {
        self.unanswered = None;
        self.answered_once = true;
    }
}

pub(super) enum End {
    ClientLeft,
    Broken(Failure),
    Stalled(Failure),
}

impl Pump<'_> {
    pub(super) async fn run(self, mut socket: TcpStream, upstream: Stream, early: Vec<u8>) {
        let activity = Mutex::new(Activity::default());
        let (mut from_target, mut to_target) = tokio::io::split(upstream);
        let (mut from_client, mut to_client) = socket.split();
        let up = async {
            let mut chunk = if early.is_empty() { read_chunk(&mut from_client).await } else { Ok(early) };
            while let bytes = chunk.map_err(|_| End::ClientLeft)?
                && !bytes.is_empty()
            {
                lock(&activity).client_sent();
                if to_target.write_all(&bytes).await.is_err() || to_target.flush().await.is_err() {
                    // The target has gone, and reading from it tells how. Closing on a client's unread keep-alive
                    // would reset it, and lose the end of the reply; a client that sends more than those is reset.
                    let _ = tokio::io::copy(&mut from_client.take(CHUNK_BYTES as u64), &mut tokio::io::sink()).await;
                    return Ok(());
                }
                drop(bytes);
                chunk = read_chunk(&mut from_client).await;
            }
            self.note_if_abandoned(&activity);
            lock(&activity).client_finished = true;
            let _ = to_target.shutdown().await;
            Ok(())
        };
        let down = async {
            while let bytes = self.read_target(&mut from_target, to_client.as_ref()).await?
                && !bytes.is_empty()
            {
                lock(&activity).target_sent();
                if !(self.to_local_front && lock(&activity).client_finished) {
                    self.cut.withdraw();
                }
                to_client.write_all(&bytes).await.map_err(|_| End::ClientLeft)?;
            }
            let seen = *lock(&activity);
            if self.to_api_server && !seen.answered_once && !seen.client_finished {
                return Err(End::Broken(self.explain(&io::ErrorKind::UnexpectedEof.into())));
            }
            let _ = SockRef::from(to_client.as_ref()).set_linger(None);
            to_client.shutdown().await.map_err(|_| End::ClientLeft)
        };
        let end = tokio::select! {
            carried = async { tokio::try_join!(up, down) } => carried.err(),
            end = self.stall(&activity) => Some(end),
        };
        match end {
            None => {}
            Some(End::ClientLeft) => self.note_if_abandoned(&activity),
            Some(End::Stalled(failure)) => {
                self.events.send(RouteEventKind::RouteLost, failure, self.client, Some(&socket)).await
            }
            Some(End::Broken(_)) if lock(&activity).client_finished => {}
            Some(End::Broken(failure)) => {
                tracing::debug!("a connection broke: {failure}");
                if self.to_api_server {
                    self.cluster.doubt(&failure);
                }
                // A destination that refuses or resets a connection says nothing about the route.
                let has_hops = !self.cluster.route().hops().is_empty();
                let blames_route = self.to_api_server || (has_hops && failure.kind != FailureKind::Rejected);
                // Terraform retries or reports a cut by itself; `kubectl get --watch` takes it for the end.
                if blames_route && !self.client.is_terraform() {
                    self.cut.note(failure);
                }
            }
        }
    }

    /// The local front answers a dial at once, so there it is a request that a client gives up on. Such a client may
    /// still end in success, as at the head of a pipe.
    fn note_if_abandoned(&self, activity: &Mutex<Activity>) {
        let has_waited = lock(activity).unanswered.is_some_and(|request| request.first_sent.elapsed() > SPARE_DIAL);
        if self.to_local_front
            && has_waited
            && let Some(failure) = self.cluster.route().fault()
        {
            self.cut.note(failure);
        }
    }

    async fn read_target(&self, target: &mut (impl AsyncRead + Unpin), client: &TcpStream) -> Result<Vec<u8>, End> {
        loop {
            let notice = match read_chunk(target).await.map_err(io::Error::downcast::<LossNotice>) {
                Ok(bytes) => return Ok(bytes),
                Err(Ok(notice)) => notice,
                Err(Err(error)) => return Err(End::Broken(self.explain(&error))),
            };
            if notice.is_question {
                // Terraform must be stopped before its providers time out, so it never waits past the route timeout.
                notice.answer(!self.client.is_terraform());
                continue;
            }
            // The local front's carrier has already named the hop, if one is at fault.
            let failure = notice.failure.clone();
            let failure = if self.to_local_front { failure } else { self.cluster.blame(failure) };
            let kind =
                if failure.kind == FailureKind::Rejected { RouteEventKind::Refused } else { RouteEventKind::RouteLost };
            self.events.send(kind, failure, self.client, Some(client)).await;
        }
    }

    fn explain(&self, error: &io::Error) -> Failure {
        let failure = Failure::within(error).cloned();
        self.cluster.blame(failure.unwrap_or_else(|| Failure::unreachable(format!("the connection broke: {error}"))))
    }
}

/// Holds no buffer while it waits, so an idle connection costs almost nothing. An empty chunk is the end.
async fn read_chunk(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    poll_fn(|cx| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = pin!(reader.read_buf(&mut chunk)).poll(cx);
        chunk.shrink_to_fit();
        read.map_ok(|_| chunk)
    })
    .await
}
