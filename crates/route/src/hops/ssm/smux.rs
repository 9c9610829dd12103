//! xtaci/smux version 1: many streams in the byte stream that a session's data messages add up to.
//! It has no window for a stream, no reply to an open, and no half-close.

use bytes::{Buf, Bytes, BytesMut};

const VERSION: u8 = 1;
const HEADER: usize = 8;
const SYN: u8 = 0;
const FIN: u8 = 1;
const PSH: u8 = 2;
const NOP: u8 = 3;

/// Small, so that one stream's upload keeps another waiting for only a few messages.
pub(super) const MOST_DATA: usize = 4096 - HEADER;

pub(super) fn open(stream: u32) -> Bytes {
    frame(SYN, stream, &[])
}

pub(super) fn close(stream: u32) -> Bytes {
    frame(FIN, stream, &[])
}

/// At most [`MOST_DATA`] bytes.
pub(super) fn data(stream: u32, bytes: &[u8]) -> Bytes {
    frame(PSH, stream, bytes)
}

pub(super) fn keep_alive() -> Bytes {
    frame(NOP, 0, &[])
}

fn frame(command: u8, stream: u32, bytes: &[u8]) -> Bytes {
    [&[VERSION, command][..], &(bytes.len() as u16).to_le_bytes(), &stream.to_le_bytes(), bytes].concat().into()
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Event {
    Data(u32, Bytes),
    Closed(u32),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct NotSmux;

/// Hands data on as it comes, without waiting for the rest of its frame.
#[derive(Default)]
pub(super) struct Parser {
    buffer: BytesMut,
    /// The stream whose frame is being read, and how much of it is to come.
    inside: Option<(u32, usize)>,
}

impl Parser {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn next(&mut self) -> Result<Option<Event>, NotSmux> {
        loop {
            if let Some((stream, left)) = self.inside.filter(|(_, left)| *left > 0) {
                let bytes = self.buffer.split_to(left.min(self.buffer.len())).freeze();
                self.inside = Some((stream, left - bytes.len()));
                return Ok((!bytes.is_empty()).then_some(Event::Data(stream, bytes)));
            }
            if self.buffer.len() < HEADER {
                return Ok(None);
            }
            let header = &mut self.buffer;
            match (header.get_u8(), header.get_u8(), header.get_u16_le(), header.get_u32_le()) {
                (VERSION, PSH, length, stream) => self.inside = Some((stream, length.into())),
                (VERSION, FIN, 0, stream) => return Ok(Some(Event::Closed(stream))),
                (VERSION, SYN | NOP, 0, _) => {}
                _ => return Err(NotSmux),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_read_the_same_wherever_messages_cut_them() {
        let mut random = fastrand::Rng::with_seed(13);
        for _ in 0..300 {
            let mut wire = Vec::new();
            let mut sent = [Vec::new(), Vec::new(), Vec::new()];
            for _ in 0..random.usize(..30) {
                let stream = random.usize(..3);
                let bytes = vec![random.u8(..); random.usize(..300)];
                wire.extend(data(stream as u32, &bytes).iter().chain(&keep_alive()));
                sent[stream].extend(bytes);
            }
            wire.extend(close(2));
            let mut parser = Parser::default();
            let mut received = [Vec::new(), Vec::new(), Vec::new()];
            let mut last = None;
            for piece in wire.chunks(random.usize(1..200)) {
                parser.push(piece);
                while let Some(event) = parser.next().unwrap() {
                    if let Event::Data(stream, bytes) = &event {
                        received[*stream as usize].extend(bytes);
                    }
                    last = Some(event);
                }
            }
            assert_eq!((received, last), (sent, Some(Event::Closed(2))));
        }
    }

    #[test]
    fn noise_is_refused_or_consumed_and_never_piles_up() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..5000 {
            let mut parser = Parser::default();
            parser.push(&(0..random.usize(..60)).map(|_| random.u8(..4)).collect::<Vec<_>>());
            while let Ok(event) = parser.next() {
                if event.is_none() {
                    assert!(parser.buffer.len() < HEADER);
                    break;
                }
            }
        }
    }
}
