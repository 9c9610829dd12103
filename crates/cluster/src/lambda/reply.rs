//! The API server's reply, read out of one invocation's output.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Response, StatusCode};
use kreach_cloud::aws::lambda::Output;
use kreach_net::Failure;
use kreach_relay::wire::{DecodeError, Decoder, Ending, Frame, MAX_UNSTREAMED_BYTES};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::setback::{Progress, Setback};

/// How long to wait for Lambda's own end of a reply, which frees the connection and the function's concurrency.
const WIND_DOWN: Duration = Duration::from_secs(1);

/// The frames of one invocation, without the padding.
pub(super) struct Frames {
    output: Output,
    decoder: Decoder,
    /// How long the function may say nothing, heartbeats included.
    pub patience: Duration,
}

impl Frames {
    /// Returns once the function has been heard from.
    pub(super) async fn first_of(output: Output, patience: Duration) -> Result<Self, Setback> {
        let mut frames = Self { output, decoder: Decoder::default(), patience };
        frames.receive().await?;
        Ok(frames)
    }

    async fn next(&mut self) -> Result<Frame, Setback> {
        loop {
            match self.decoder.next_frame()? {
                Some(Frame::Padding(_)) => {}
                Some(Frame::Failed(problem)) => return Err(problem.into()),
                Some(frame) => return Ok(frame),
                None => self.receive().await?,
            }
        }
    }

    async fn receive(&mut self) -> Result<(), Setback> {
        let received = timeout(self.patience, self.output.next()).await.map_err(|_| silence(self.patience))?;
        let cut_short = || Setback::unknown(Failure::unreachable("the relay's reply was cut short"));
        self.decoder.push(&received.map_err(Setback::unknown)?.ok_or_else(cut_short)?);
        Ok(())
    }
}

pub(super) fn silence(patience: Duration) -> Setback {
    let failure = Failure::unreachable(format!("Lambda said nothing for {patience:?}"));
    Setback::unknown(failure.with_hint("check this machine's network"))
}

pub(super) enum Piece {
    Data(Bytes),
    End(Ending),
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub frames: Frames,
    /// When the API server began to answer, as nearly as is known.
    pub began: Instant,
    turn: Option<OwnedSemaphorePermit>,
    ahead: VecDeque<Bytes>,
    ending: Option<Ending>,
}

impl Reply {
    pub(super) async fn read_head(mut frames: Frames) -> Result<Self, Setback> {
        let Frame::Head(head) = frames.next().await? else { return Err(DecodeError::Malformed.into()) };
        let parsed = StatusCode::from_u16(head.status).ok().zip(head.headers.to_map());
        let (status, headers) = parsed.ok_or(DecodeError::Malformed)?;
        Ok(Self { status, headers, frames, began: Instant::now(), turn: None, ahead: VecDeque::new(), ending: None })
    }

    /// Reads as much as a plain Invoke can hold, so that a failure shows before the client has been told anything.
    /// May be cancelled.
    pub(super) async fn read_ahead(&mut self) -> Result<(), Setback> {
        let mut held = 0;
        while self.ending.is_none() && held <= MAX_UNSTREAMED_BYTES {
            held += self.advance().await?;
        }
        Ok(())
    }

    /// Keeps `turn` until the invocation has ended.
    pub(super) fn holding(self, turn: Option<OwnedSemaphorePermit>) -> Self {
        Self { turn: turn.filter(|_| self.ending.is_none()), ..self }
    }

    /// The whole response, if all of it has been read ahead.
    pub(super) fn into_complete(mut self) -> Result<Response<Bytes>, Box<Self>> {
        match self.ending {
            Some(_) => {
                let body = self.ahead.make_contiguous().concat();
                Ok(self.respond_with(body.into()))
            }
            None => Err(Box::new(self)),
        }
    }

    pub(super) async fn next(&mut self) -> Result<Piece, Setback> {
        loop {
            match (self.ahead.pop_front(), self.ending) {
                (Some(data), _) => return Ok(Piece::Data(data)),
                (None, Some(ending)) => return Ok(Piece::End(ending)),
                (None, None) => drop(self.advance().await?),
            }
        }
    }

    /// The rest of the reply, if it is at most `limit` bytes.
    pub(super) async fn whole(mut self, limit: usize) -> Result<Response<Bytes>, Setback> {
        let mut body = BytesMut::new();
        while let Piece::Data(data) = self.next().await? {
            body.extend_from_slice(&data);
            if body.len() > limit {
                let failure = Failure::rejected(format!("a reply that kreach must read is over {} MiB", limit >> 20));
                return Err(Setback { failure, progress: Progress::TooLarge });
            }
        }
        Ok(self.respond_with(body.freeze()))
    }

    /// A response with this reply's status and headers.
    pub(super) fn respond_with<B>(&self, body: B) -> Response<B> {
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.clone());
        response
    }

    /// Takes in one frame, and gives the length of its data.
    async fn advance(&mut self) -> Result<usize, Setback> {
        match self.frames.next().await? {
            Frame::Data(data) => Ok(self.ahead.push_back_mut(data).len()),
            Frame::End(ending) => {
                self.ending = Some(ending);
                let _ = timeout(WIND_DOWN, self.frames.output.next()).await;
                self.turn = None;
                Ok(0)
            }
            _ => Err(DecodeError::Malformed.into()),
        }
    }
}
