//! The API server's reply, read out of one invocation's output.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use kreach_cloud::aws::lambda::Output;
use kreach_front::{Ending, Piece, Pieces, Reply, SendError};
use kreach_net::Failure;
use kreach_relay::wire::{self, DecodeError, Decoder, Frame, MAX_UNSTREAMED_BYTES};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::errors;

/// How long to wait for Lambda's own end of a reply, which frees the connection and the function's concurrency.
const WIND_DOWN: Duration = Duration::from_secs(1);

/// The frames of one invocation, without the padding.
pub(super) struct Frames {
    output: Output,
    decoder: Decoder,
    /// How long the function may say nothing, heartbeats included.
    pub longest_silence: Duration,
}

impl Frames {
    /// Returns once the function has been heard from.
    pub(super) async fn first_of(output: Output, longest_silence: Duration) -> Result<Self, SendError> {
        let mut frames = Self { output, decoder: Decoder::default(), longest_silence };
        frames.receive().await?;
        Ok(frames)
    }

    async fn next(&mut self) -> Result<Frame, SendError> {
        loop {
            match self.decoder.next_frame().map_err(errors::from_decoder)? {
                Some(Frame::Padding(_)) => {}
                Some(Frame::Failed(problem)) => return Err(errors::from_relay(problem)),
                Some(frame) => return Ok(frame),
                None => self.receive().await?,
            }
        }
    }

    async fn receive(&mut self) -> Result<(), SendError> {
        let received =
            timeout(self.longest_silence, self.output.next()).await.map_err(|_| silence(self.longest_silence))?;
        let cut_short = || SendError::unknown(Failure::unreachable("the relay's reply was cut short"));
        self.decoder.push(&received.map_err(SendError::unknown)?.ok_or_else(cut_short)?);
        Ok(())
    }
}

fn malformed() -> SendError {
    errors::from_decoder(DecodeError::Malformed)
}

pub(super) fn silence(longest_silence: Duration) -> SendError {
    let failure = Failure::unreachable(format!("Lambda said nothing for {longest_silence:?}"));
    SendError::unknown(failure.with_hint("check this machine's network"))
}

pub(super) struct RelayReply {
    status: StatusCode,
    headers: HeaderMap,
    pub frames: Frames,
    /// When the API server began to answer, as nearly as is known.
    pub began: Instant,
    turn: Option<OwnedSemaphorePermit>,
    ahead: VecDeque<Bytes>,
    ending: Option<Ending>,
}

impl RelayReply {
    pub(super) async fn read_head(mut frames: Frames) -> Result<Self, SendError> {
        let Frame::Head(head) = frames.next().await? else { return Err(malformed()) };
        let parsed = StatusCode::from_u16(head.status).ok().zip(head.headers.to_map());
        let (status, headers) = parsed.ok_or_else(malformed)?;
        Ok(Self { status, headers, frames, began: Instant::now(), turn: None, ahead: VecDeque::new(), ending: None })
    }

    /// Reads as much as a plain Invoke can hold, so that a failure shows before the client has been told anything.
    /// May be cancelled.
    pub(super) async fn read_ahead(&mut self) -> Result<(), SendError> {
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

    pub(super) fn into_reply(mut self) -> Reply {
        let headers = std::mem::take(&mut self.headers);
        Reply { status: self.status, headers, began: self.began, body: Box::new(self) }
    }

    /// Takes in one frame, and gives the length of its data.
    async fn advance(&mut self) -> Result<usize, SendError> {
        match self.frames.next().await? {
            Frame::Data(data) => Ok(self.ahead.push_back_mut(data).len()),
            Frame::End(ending) => {
                self.ending = Some(match ending {
                    wire::Ending::Complete => Ending::Complete,
                    wire::Ending::Cut => Ending::Cut,
                    wire::Ending::Full => Ending::Full,
                });
                let _ = timeout(WIND_DOWN, self.frames.output.next()).await;
                self.turn = None;
                Ok(0)
            }
            _ => Err(malformed()),
        }
    }
}

#[async_trait]
impl Pieces for RelayReply {
    async fn next(&mut self) -> Result<Piece, SendError> {
        loop {
            match (self.ahead.pop_front(), self.ending) {
                (Some(data), _) => return Ok(Piece::Data(data)),
                (None, Some(ending)) => return Ok(Piece::End(ending)),
                (None, None) => drop(self.advance().await?),
            }
        }
    }

    fn take_if_complete(&mut self) -> Option<Bytes> {
        self.ending.map(|_| std::mem::take(&mut self.ahead).make_contiguous().concat().into())
    }
}
