//! Keeps a streamed reply moving. Lambda is reported to hold small writes back until about 16 KB has built up, so
//! a pause is filled with that much padding. The padding doubles as a heartbeat.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout_at};

use crate::wire::{Frame, PREAMBLE};

const PADDING_BYTES: usize = 16 << 10;
/// Long enough that most replies end first, and that a burst of events shares one padding.
const FLUSH_AFTER: Duration = Duration::from_millis(50);
/// Soon, so that the caller can tell a slow API server from a dead connection.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(4);

/// The bytes of a whole reply.
pub(crate) fn padded(frames: Receiver<Frame>) -> impl Stream<Item = Bytes> {
    let rest = stream::unfold((frames, Instant::now() + FIRST_HEARTBEAT), |(mut frames, pad_at)| async move {
        let (frame, pad_at) = match timeout_at(pad_at, frames.recv()).await {
            Ok(frame) => (frame?, pad_at.min(Instant::now() + FLUSH_AFTER)),
            Err(_) => (Frame::Padding(PADDING_BYTES), Instant::now() + HEARTBEAT),
        };
        let mut bytes = BytesMut::new();
        frame.encode_into(&mut bytes);
        Some((bytes.freeze(), (frames, pad_at)))
    });
    stream::iter([Bytes::from_static(&PREAMBLE)]).chain(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_after_data_is_padded_soon_and_a_long_one_now_and_then() {
        let (frames, receiver) = tokio::sync::mpsc::channel(1);
        assert!(frames.send(Frame::Data("x".into())).await.is_ok());
        let started = Instant::now();
        let seen: Vec<_> =
            padded(receiver).take(4).map(|bytes| (bytes.len() > PADDING_BYTES, started.elapsed())).collect().await;
        let at_once = (false, Duration::ZERO);
        assert_eq!(seen, [at_once, at_once, (true, FLUSH_AFTER), (true, FLUSH_AFTER + HEARTBEAT)]);
    }
}
