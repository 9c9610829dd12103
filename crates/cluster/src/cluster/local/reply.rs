//! A reply on a warm connection, and how long to wait for one whose connection has gone quiet.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::Response;
use kreach_front::{Ending, Piece, Pieces, Reply, Request, SendError};
use kreach_net::{Failure, FailureKind};
use kreach_route::health::State;
use kreach_upstream::Body;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::headers::{self, Login};
use crate::cluster::Cluster;

/// This much of a reply is read before the client is told anything, so that a read which is cut can be sent again.
const READ_AHEAD_BYTES: usize = 1 << 20;
/// Less is, if the API server takes longer than this over it.
const READ_AHEAD_TIME: Duration = Duration::from_millis(500);

pub(super) enum Lost {
    /// Another connection may do better.
    Connection(SendError),
    /// None could be had within the route timeout.
    Route(SendError),
}

/// When to give up on a connection that has gone quiet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GiveUp {
    /// A watch or a log resumes with nothing lost.
    AtOnce,
    /// A read is sent again, but its first reply may still come sooner.
    OnceReplaced,
    /// It cannot be sent again, so it waits for as long as its connection might recover.
    WhenDead,
}

/// The connection that one request is on.
pub(super) struct Way {
    cluster: Arc<Cluster>,
    login: Login,
    state: watch::Receiver<State>,
    give_up: GiveUp,
}

impl Way {
    pub(super) fn new(cluster: Arc<Cluster>, login: Login, state: watch::Receiver<State>, request: &Request) -> Self {
        let give_up = match request.slice {
            Some(_) => GiveUp::AtOnce,
            None if request.is_read() => GiveUp::OnceReplaced,
            None => GiveUp::WhenDead,
        };
        Self { cluster, login, state, give_up }
    }

    pub(super) async fn unless_lost<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Lost> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            lost = self.lost() => Err(lost),
        }
    }

    pub(super) fn interrupted(&self, failure: Failure) -> Lost {
        let is_the_servers_doing = failure.kind == FailureKind::Rejected;
        Lost::Connection(SendError::unknown(if is_the_servers_doing { failure } else { self.cluster.blame(failure) }))
    }

    /// A connection that ends fails its requests by itself, so only a suspect one is acted on.
    async fn lost(&mut self) -> Lost {
        loop {
            reaches(&mut self.state, State::Suspect).await;
            if self.give_up == GiveUp::AtOnce {
                break;
            }
            let deadline = Instant::now() + self.cluster.route_timeout();
            let replacement = tokio::select! {
                biased;
                () = reaches(&mut self.state, State::Up) => continue,
                leased = Box::pin(self.cluster.lease(self.login.credential(), deadline)) => leased.map(drop),
            };
            match replacement {
                Err(failure) => return Lost::Route(SendError::unknown(failure)),
                Ok(()) if self.give_up == GiveUp::OnceReplaced => break,
                Ok(()) => reaches(&mut self.state, State::Up).await,
            }
        }
        Lost::Connection(SendError::unknown(self.cluster.silence()))
    }
}

async fn reaches(state: &mut watch::Receiver<State>, wanted: State) {
    if state.wait_for(|state| *state == wanted).await.is_err() {
        std::future::pending().await
    }
}

pub(super) struct WarmReply {
    way: Way,
    /// `None` once all of it has arrived.
    body: Option<Body>,
    ahead: VecDeque<Bytes>,
}

impl WarmReply {
    pub(super) async fn begin(response: Response<Body>, way: Way) -> Result<Reply, Lost> {
        let began = Instant::now();
        let (mut head, body) = response.into_parts();
        headers::remove_hop_by_hop(&mut head.headers);
        let mut reply = Self { way, body: Some(body), ahead: VecDeque::new() };
        if reply.way.give_up != GiveUp::AtOnce {
            reply.read_ahead().await?;
            reply.way.give_up = GiveUp::WhenDead;
        }
        Ok(Reply { status: head.status, headers: head.headers, began, body: Box::new(reply) })
    }

    async fn read_ahead(&mut self) -> Result<(), Lost> {
        let mut late = std::pin::pin!(sleep(READ_AHEAD_TIME));
        let mut held = 0;
        while self.body.is_some() && held < READ_AHEAD_BYTES {
            tokio::select! {
                length = self.receive() => held += length?,
                () = &mut late => break,
            }
        }
        Ok(())
    }

    /// Takes in one piece, and gives its length.
    async fn receive(&mut self) -> Result<usize, Lost> {
        let Some(body) = &mut self.body else { return Ok(0) };
        match self.way.unless_lost(body.next()).await? {
            Ok(Some(data)) => Ok(self.ahead.push_back_mut(data).len()),
            Ok(None) => {
                self.body = None;
                Ok(0)
            }
            Err(failure) => Err(self.way.interrupted(failure)),
        }
    }
}

#[async_trait]
impl Pieces for WarmReply {
    async fn next(&mut self) -> Result<Piece, SendError> {
        loop {
            match (self.ahead.pop_front(), &self.body) {
                (Some(data), _) => return Ok(Piece::Data(data)),
                (None, None) => return Ok(Piece::End(Ending::Complete)),
                (None, Some(_)) => {
                    self.receive().await.map_err(|(Lost::Connection(error) | Lost::Route(error))| error)?;
                }
            }
        }
    }

    fn take_if_complete(&mut self) -> Option<Bytes> {
        self.body.is_none().then(|| std::mem::take(&mut self.ahead).make_contiguous().concat().into())
    }
}
