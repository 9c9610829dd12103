//! One `logs -f` out of many slices, each resuming from the time of the last line that the client has.

#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod resume_point;

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kreach_net::Failure;
use resume_point::ResumePoint;
use tokio::time::Instant;

use crate::carrier::{Ending, Piece, Reply};
use crate::follower::{Follower, Stop, WORKING_AFTER};
use crate::query::Query;
use crate::response::ResponseSender;
use crate::send_error::SendError;

/// Without streaming, lines reach the client only when their slice ends.
const UNSTREAMED_SLICE: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: usize = 16 << 20;

/// Whether this follows a pod's log, with parameters that kreach can keep to. Others are the API server's to refuse.
pub(super) fn is_followed(query: &Query) -> bool {
    let is_positive = |name| query.get(name).is_none_or(|value| value.parse::<usize>().is_ok_and(|number| number > 0));
    query.resource().is_some_and(|resource| resource.pod_subresource() == Some("log"))
        && query.flag("follow") == Some(true)
        && is_positive("limitBytes")
        && is_positive("sinceSeconds")
}

pub(super) async fn follow(follower: Follower, query: Query, response: ResponseSender) -> Result<(), Failure> {
    let mut log = Log {
        resume_point: ResumePoint::default(),
        timestamps: query.flag("timestamps") == Some(true),
        room: query.get("limitBytes").and_then(|limit| limit.parse().ok()).unwrap_or(usize::MAX),
        query: query.without(&["limitBytes"]).with("timestamps", true),
        follower,
        response,
    };
    if let Err(stop) = log.run().await {
        log.follower.announce(&stop).await;
        if log.response.is_open() {
            // Plain text has no way to carry an error, so the connection is aborted.
            return Err(Failure::unreachable(stop.status().cause));
        }
        log.response.answer(stop.into_response()).await;
    }
    Ok(())
}

struct Log {
    follower: Follower,
    response: ResponseSender,
    query: Query,
    resume_point: ResumePoint,
    /// Whether the client asked for the timestamps that kreach always does.
    timestamps: bool,
    /// What is left of the client's `limitBytes`.
    room: usize,
}

impl Log {
    async fn run(&mut self) -> Result<(), Stop> {
        if self.query.get("tailLines") == Some("0") {
            self.start_at_the_end().await?;
        }
        let started = Instant::now();
        loop {
            let length = if self.follower.streams() { self.follower.slice_length() } else { UNSTREAMED_SLICE };
            let query = self.next_query(started.elapsed());
            let reply = self.follower.slice(&query, length, None).await?;
            self.response.open_endless(reply.respond_with(()));
            let room = self.room;
            let began = reply.began;
            let ending = match self.pass_on(reply).await? {
                Err(_) if began.elapsed() >= WORKING_AFTER => Ok(Ending::Cut),
                ending => ending,
            };
            match ending {
                Ok(Ending::Complete) => return Ok(()),
                _ if self.room < room => self.follower.progressed(),
                Ok(Ending::Cut) => {
                    self.follower.progressed();
                    // The tail has been served, even if it was empty. Whatever comes now is new.
                    self.query = self.query.clone().without(&["tailLines"]);
                }
                Ok(Ending::Full) => {
                    return Err(self.follower.unreadable("a log of over 6 MB a second without streaming"));
                }
                Err(error) => self.follower.back_off(error.into()).await?,
            }
        }
    }

    /// A slice with no lines would leave nothing to resume from, so the last line that exists serves instead.
    async fn start_at_the_end(&mut self) -> Result<(), Stop> {
        let last_line = self.query.clone().without(&["follow"]).with("tailLines", 1);
        let tail = self.follower.fetch(&last_line, "*/*").await?;
        for line in tail.body().split_inclusive(|byte| *byte == b'\n') {
            self.resume_point.admit(line);
        }
        self.query = self.query.clone().without(&["tailLines"]);
        Ok(())
    }

    fn next_query(&mut self, elapsed: Duration) -> Query {
        let query = self.query.clone();
        match (
            self.resume_point.rewind(),
            self.query.get("sinceSeconds").and_then(|seconds| seconds.parse::<u64>().ok()),
        ) {
            (Some(since), _) => query.without(&["tailLines", "sinceSeconds"]).with("sinceTime", since),
            (None, Some(seconds)) => query.with("sinceSeconds", seconds.saturating_add(elapsed.as_secs())),
            (None, None) => query,
        }
    }

    /// Sends the whole lines of a slice, and says how it ended. Part of a line comes again in the next.
    async fn pass_on(&mut self, mut reply: Reply) -> Result<Result<Ending, SendError>, Stop> {
        let mut buffer = BytesMut::new();
        while self.room > 0 {
            match reply.body.next().await {
                Ok(Piece::Data(data)) if buffer.len() < MAX_LINE_BYTES => {
                    let whole = data.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| buffer.len() + last + 1);
                    buffer.extend_from_slice(&data);
                    self.send(&buffer.split_to(whole)).await;
                }
                Ok(Piece::Data(_)) => return Err(self.follower.unreadable("a log line of over 16 MiB")),
                Ok(Piece::End(Ending::Complete)) => break,
                Ok(Piece::End(ending)) => return Ok(Ok(ending)),
                Err(error) => return Ok(Err(error)),
            }
        }
        self.send(&buffer).await;
        Ok(Ok(Ending::Complete))
    }

    async fn send(&mut self, lines: &[u8]) {
        let mut new = Vec::new();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            if let Some(text) = self.resume_point.admit(line) {
                new.extend_from_slice(if self.timestamps { line } else { text });
            }
        }
        if std::mem::take(&mut self.resume_point.gap) {
            self.follower.ui().warn("a log was rotated or its container restarted; lines may be missing there");
        }
        new.truncate(self.room);
        self.room -= new.len();
        if !new.is_empty() {
            self.response.send(Bytes::from(new)).await;
        }
    }
}
