//! What kreach and the Lambda relay say to each other.

use bytes::BytesMut;
use kreach_relay::wire::{DecodeError, Decoder, Frame, Headers, PREAMBLE, Request};

use crate::SECRET;

/// A request survives being sent on, and a refusal quotes none of it.
pub(crate) fn request(data: &[u8]) {
    match Request::decode(data) {
        Ok(request) => {
            check_headers(&request.headers);
            assert!(Request::decode(&request.encode().expect("it has no floats")) == Ok(request));
        }
        Err(problem) => assert!(!problem.message.contains(SECRET), "{}", problem.message),
    }
}

/// Frames are the same however their bytes are split, and survive being sent on.
pub(crate) fn reply(data: &[u8]) {
    let whole = frames(data, usize::MAX);
    assert!(whole == frames(data, 1) && whole == frames(data, 7));
    let mut again = BytesMut::from(&PREAMBLE[..]);
    for frame in &whole.0 {
        frame.encode_into(&mut again);
        if let Frame::Head(head) = frame {
            check_headers(&head.headers);
        }
    }
    assert!(frames(&again, usize::MAX) == (whole.0, None));
}

fn frames(data: &[u8], piece: usize) -> (Vec<Frame>, Option<DecodeError>) {
    let mut decoder = Decoder::default();
    let mut frames = Vec::new();
    for piece in data.chunks(piece) {
        decoder.push(piece);
        while let Some(outcome) = decoder.next_frame().transpose() {
            match outcome {
                Ok(frame) => frames.push(frame),
                Err(error) => return (frames, Some(error)),
            }
        }
    }
    (frames, None)
}

fn check_headers(headers: &Headers) {
    let Some(map) = headers.to_map() else { return };
    assert!(["host", "content-length", "transfer-encoding"].iter().all(|name| !map.contains_key(*name)));
    assert_eq!(Headers::from(&map).to_map(), Some(map));
}
