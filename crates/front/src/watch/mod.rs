//! One watch out of many slices, each resuming from the last resourceVersion that the one before it showed.

mod encoding;
mod event;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod json;
mod plan;
mod protobuf;

use std::time::Duration;

use bytes::BytesMut;
use encoding::Encoding;
use event::{Kind, Page};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use kreach_net::Failure;
pub(super) use plan::Plan;
use plan::Start;
use tokio::time::Instant;

use crate::carrier::{Ending, Piece, Reply};
use crate::follower::{Follower, Stop, WORKING_AFTER};
use crate::response::ResponseSender;
use crate::send_error::{Progress, SendError};

/// The API server ends a slice, just after a bookmark. The carrier cuts it this much later, in case it does not.
const GRACE: Duration = Duration::from_secs(5);
/// Without streaming, events reach the client only when their slice ends.
const LINGER: Duration = Duration::from_millis(100);
/// A slice that was silent for this long has surely caught up with where the cluster was when it began.
const CAUGHT_UP_AFTER: Duration = Duration::from_secs(10);
const RENEW_AFTER: Duration = Duration::from_secs(60);
/// A slice that shows nothing and ends sooner than this is not repeated at once.
const TOO_BRIEF: Duration = Duration::from_millis(500);
const PAGE_ITEMS: usize = 500;
const MAX_EVENT_BYTES: usize = 16 << 20;

pub(super) async fn follow(mut follower: Follower, plan: Plan, response: ResponseSender) -> Result<(), Failure> {
    if let Ok(accept) = encoding::readable(follower.accept()).parse() {
        follower.headers.insert(ACCEPT, accept);
    }
    let mut watch =
        Watch { follower, plan, response, encoding: Encoding::Json, position: String::new(), delivered: false };
    if let Err(stop) = watch.run().await {
        watch.follower.announce(&stop).await;
        if watch.response.is_open() {
            watch.response.send(watch.encoding.error(&stop.status())).await;
        } else {
            watch.response.answer(stop.into_response()).await;
        }
    }
    Ok(())
}

struct Watch {
    follower: Follower,
    plan: Plan,
    response: ResponseSender,
    encoding: Encoding,
    /// The client has seen everything up to this resourceVersion.
    position: String,
    delivered: bool,
}

enum SliceEnd {
    Resume,
    /// The carrier ended it, so its silence may have been a stall and says nothing about the cluster.
    Cut,
    Broken(SendError),
    /// The API server sent an error event, a 410 for instance, and the client has it.
    Final,
}

impl Watch {
    async fn run(&mut self) -> Result<(), Stop> {
        let deadline = self.plan.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.position = match self.plan.start.clone() {
            Start::After(version) => version,
            Start::Now => self.page(1, "").await?.version,
            Start::WithState { marked } => self.send_state(marked).await?,
        };
        // Where the cluster was before the current slice, if the one before that was silent.
        let mut cluster_version = None;
        let mut renewed = Instant::now();
        loop {
            // An idle position must be renewed before it expires, and only a slice that is long enough does that.
            let needed = if renewed.elapsed() > RENEW_AFTER { CAUGHT_UP_AFTER + GRACE } else { Duration::ZERO };
            let length = self.follower.slice_length().max(needed);
            let left =
                deadline.map_or(length, |deadline| deadline.saturating_duration_since(Instant::now()).min(length));
            if left.is_zero() && self.response.is_open() {
                return Ok(());
            }
            let before = self.position.clone();
            let reply = self.start_slice(left).await?;
            let began = reply.began;
            let end = self.pass_on(reply).await?;
            let moved = self.position != before;
            let lasted = began.elapsed();
            let earlier = cluster_version.take();
            match end {
                SliceEnd::Final => return Ok(()),
                _ if moved => {
                    self.follower.progressed();
                    renewed = Instant::now();
                }
                SliceEnd::Broken(_) if lasted >= WORKING_AFTER => self.follower.progressed(),
                SliceEnd::Broken(error) => self.follower.back_off(error.into()).await?,
                SliceEnd::Resume | SliceEnd::Cut if lasted < TOO_BRIEF => {
                    let stop = self.follower.unreadable("a watch that keeps ending at once");
                    self.follower.back_off(stop).await?;
                }
                SliceEnd::Cut => self.follower.progressed(),
                SliceEnd::Resume => {
                    self.follower.progressed();
                    // Some resources, Events for one, send no bookmarks, and an idle position expires in minutes.
                    if lasted >= CAUGHT_UP_AFTER {
                        renewed = if earlier.is_some() { Instant::now() } else { renewed };
                        self.position = earlier.unwrap_or(before);
                        cluster_version = self.page(1, "").await.ok().map(|page| page.version);
                    }
                }
            }
        }
    }

    async fn start_slice(&mut self, left: Duration) -> Result<Reply, Stop> {
        let query = self.plan.watch(&self.position, left);
        let reply = match (self.follower.streams(), self.response.is_open()) {
            (true, _) => self.follower.slice(&query, left + GRACE, None).await?,
            (false, true) => self.follower.slice(&query, left + GRACE, Some(LINGER)).await?,
            // The client is waiting for the head.
            (false, false) => self.follower.slice(&query, LINGER, None).await?,
        };
        self.open(reply.respond_with(()))?;
        Ok(reply)
    }

    /// Sends the whole events of a slice. Part of one at the end is dropped, and comes again in the next.
    async fn pass_on(&mut self, mut reply: Reply) -> Result<SliceEnd, Stop> {
        let mut buffer = BytesMut::new();
        // Only a slice's first event has a table's column names, and the client needs them with its own first.
        let mut lost_columns = false;
        loop {
            match reply.body.next().await {
                Ok(Piece::Data(data)) if buffer.len() < MAX_EVENT_BYTES => buffer.extend_from_slice(&data),
                Ok(Piece::Data(_)) => return Err(self.follower.unreadable("a watch event of over 16 MiB")),
                Ok(Piece::End(Ending::Complete)) if buffer.is_empty() => return Ok(SliceEnd::Resume),
                Ok(Piece::End(_)) if buffer.is_empty() => return Ok(SliceEnd::Cut),
                Ok(Piece::End(_)) => {
                    return Ok(SliceEnd::Broken(SendError::unknown(Failure::unreachable(
                        "a watch event was cut short",
                    ))));
                }
                Err(error) => return Ok(SliceEnd::Broken(error)),
            }
            while let Some(bytes) = self.encoding.split_event(&mut buffer) {
                let event = self.encoding.event(&bytes).ok_or_else(|| self.follower.unreadable("a watch event"))?;
                if event.kind == Kind::Error {
                    self.response.send(bytes).await;
                    return Ok(SliceEnd::Final);
                }
                if event.version.is_empty() {
                    return Err(self.follower.unreadable("a watch whose events have no resourceVersion"));
                }
                if lost_columns && event.kind == Kind::Change {
                    return Ok(SliceEnd::Resume);
                }
                self.position = event.version;
                if event.kind == Kind::Change || self.plan.bookmarks {
                    self.delivered = true;
                    self.response.send(bytes).await;
                } else {
                    lost_columns = !self.delivered;
                }
            }
        }
    }

    /// The API server's own opening events come in no order that could be resumed, so they are made from a list,
    /// whose resourceVersion then says exactly where the watch begins.
    async fn send_state(&mut self, marked: bool) -> Result<String, Stop> {
        let mut items = PAGE_ITEMS;
        let mut token = String::new();
        loop {
            let page = match self.page(items, &token).await {
                Err(Stop::Failed(SendError { progress: Progress::TooLarge, .. })) if items > 1 => {
                    items = items.div_ceil(4);
                    continue;
                }
                Err(Stop::Refused(refusal)) if refusal.status() == StatusCode::FORBIDDEN => {
                    self.follower.explain_refused_list();
                    return Err(Stop::Refused(refusal));
                }
                page => page?,
            };
            self.open(page.head)?;
            for event in page.added {
                self.delivered = true;
                self.response.send(event).await;
            }
            if page.next.is_empty() {
                if marked {
                    self.response.send(page.end_mark).await;
                }
                return Ok(page.version);
            }
            token = page.next;
        }
    }

    async fn page(&mut self, items: usize, token: &str) -> Result<Page, Stop> {
        let accept = encoding::for_list(self.follower.accept());
        let list = self.follower.fetch(&self.plan.list(items, token), &accept).await?;
        Page::read(list).ok_or_else(|| self.follower.unreadable("the list that a watch starts from"))
    }

    fn open(&mut self, mut head: Response<()>) -> Result<(), Stop> {
        self.encoding =
            Encoding::of(head.headers()).ok_or_else(|| self.follower.unreadable("this watch's media type"))?;
        if self.encoding == Encoding::Protobuf {
            head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(protobuf::STREAM_TYPE));
        }
        self.response.open_endless(head);
        Ok(())
    }
}
