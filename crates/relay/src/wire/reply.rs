//! A reply: the [`PREAMBLE`], then frames of `kind: u8, length: u32 big-endian, payload`.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::{Headers, VERSION};

/// Every version starts this way, so that a mismatch can always be named.
pub const PREAMBLE: [u8; 7] = [b'k', b'r', b'e', b'a', b'c', b'h', VERSION];
/// The most that a reply to a plain Invoke may hold: Lambda's 6 MB.
pub const MAX_UNSTREAMED_BYTES: usize = 6_000_000;

const MAX_PAYLOAD_BYTES: usize = 8 << 20;
const FRAME_HEADER_BYTES: usize = 5;
const HEAD: u8 = b'H';
const DATA: u8 = b'D';
const PADDING: u8 = b'P';
const END: u8 = b'E';
const FAILED: u8 = b'F';

#[derive(Clone, PartialEq, Eq)]
pub enum Frame {
    Head(Head),
    Data(Bytes),
    /// This many bytes that mean nothing: a sign of life, which also pushes earlier frames through Lambda's buffers.
    Padding(usize),
    End(Ending),
    Failed(Problem),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub status: u16,
    pub headers: Headers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The API server finished its reply.
    Complete,
    /// The slice's time was up.
    Cut,
    /// The slice holds as much as a plain Invoke can.
    Full,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProblemKind {
    /// The payload cannot be understood. Nothing was sent.
    BadRequest,
    /// The function's settings are wrong, or are for another cluster. Nothing was sent.
    Misconfigured,
    /// The API server could not be reached. Nothing was sent.
    Unreachable,
    /// The request left, and the reply did not come or did not end.
    Interrupted,
    /// The request was answered, with more than a plain Invoke can hold.
    TooLarge,
}

impl Problem {
    pub fn new(kind: ProblemKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}

impl Frame {
    pub fn encode_into(&self, out: &mut BytesMut) {
        // These types have no map keys or floats, the only things that JSON can fail on.
        let json = |encoded: serde_json::Result<Vec<u8>>| Bytes::from(encoded.unwrap_or_default());
        let (kind, payload) = match self {
            Self::Head(head) => (HEAD, json(serde_json::to_vec(head))),
            Self::Data(data) => (DATA, data.clone()),
            Self::Padding(length) => (PADDING, vec![0; *length].into()),
            Self::End(ending) => (END, json(serde_json::to_vec(ending))),
            Self::Failed(problem) => (FAILED, json(serde_json::to_vec(problem))),
        };
        out.put_u8(kind);
        out.put_u32(u32::try_from(payload.len()).unwrap_or(u32::MAX));
        out.put(payload);
    }

    /// The room that this much data takes in a reply.
    pub(crate) fn size_of_data(length: usize) -> usize {
        FRAME_HEADER_BYTES + length
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the function is not a kreach relay")]
    NotARelay,
    #[error("the relay speaks version {0} of the wire format, and this kreach version {VERSION}")]
    Version(u8),
    #[error("the relay's reply is malformed")]
    Malformed,
}

/// Reads frames from bytes that arrive split anywhere.
#[derive(Default)]
pub struct Decoder {
    buffer: BytesMut,
    started: bool,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, or `None` until more has been pushed.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, DecodeError> {
        if !self.started && !self.read_preamble()? {
            return Ok(None);
        }
        let Some(&[kind, a, b, c, d]) = self.buffer.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(DecodeError::Malformed);
        }
        if self.buffer.len() < FRAME_HEADER_BYTES + length {
            return Ok(None);
        }
        self.buffer.advance(FRAME_HEADER_BYTES);
        let payload = self.buffer.split_to(length).freeze();
        let frame = match kind {
            HEAD => serde_json::from_slice(&payload).ok().map(Frame::Head),
            DATA => Some(Frame::Data(payload)),
            PADDING => Some(Frame::Padding(length)),
            END => serde_json::from_slice(&payload).ok().map(Frame::End),
            FAILED => serde_json::from_slice(&payload).ok().map(Frame::Failed),
            _ => None,
        };
        frame.map(Some).ok_or(DecodeError::Malformed)
    }

    fn read_preamble(&mut self) -> Result<bool, DecodeError> {
        let [name @ .., _] = PREAMBLE;
        if self.buffer.iter().zip(name).any(|(found, expected)| *found != expected) {
            return Err(DecodeError::NotARelay);
        }
        match self.buffer.get(name.len()) {
            None => return Ok(false),
            Some(&VERSION) => self.buffer.advance(PREAMBLE.len()),
            Some(&other) => return Err(DecodeError::Version(other)),
        }
        self.started = true;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode(bytes: &[u8], piece: usize) -> Result<Vec<Frame>, DecodeError> {
        let mut decoder = Decoder::default();
        let mut frames = Vec::new();
        for piece in bytes.chunks(piece) {
            decoder.push(piece);
            while let Some(frame) = decoder.next_frame()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn another_version_and_another_function_are_told_apart() {
        assert_eq!(decode(b"kreach\x02", 1).err(), Some(DecodeError::Version(2)));
        assert_eq!(decode(b"null", 1).err(), Some(DecodeError::NotARelay));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn frames_survive_any_split_and_a_cut_reply_has_no_end(
            bodies in vec(vec(any::<u8>(), 0..40), 0..5),
            piece in 1..50_usize,
            cut in any::<prop::sample::Index>(),
        ) {
            let mut frames = vec![Frame::Head(Head { status: 200, headers: Headers::default() }), Frame::Padding(3)];
            frames.extend(bodies.into_iter().map(|body| Frame::Data(body.into())));
            frames.push(Frame::End(Ending::Complete));
            let mut bytes = BytesMut::from(&PREAMBLE[..]);
            frames.iter().for_each(|frame| frame.encode_into(&mut bytes));

            prop_assert!(decode(&bytes, piece).unwrap() == frames);
            let partial = decode(&bytes[..cut.index(bytes.len())], piece).unwrap();
            prop_assert!(partial.len() < frames.len() && frames.starts_with(&partial));
        }

        #[test]
        fn noise_gives_the_same_result_however_it_is_split(noise in vec(prop::sample::select(&b"HDPEF\0\0\0\0\x01"[..]), 0..60)) {
            let bytes = [&PREAMBLE[..], &noise].concat();
            prop_assert!(decode(&bytes, 1) == decode(&bytes, 64));
        }
    }
}
