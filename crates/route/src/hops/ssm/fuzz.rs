//! Fuzzes what Session Manager's gateway and agent send.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use kreach_net::Target;
use serde_json::Value;

use super::handshake::Request;
use super::message::{self, Incoming, Stamp};
use super::smux::{Event, Parser};

/// A payload is only ever one that its digest covers, and its acknowledgement reads back.
pub fn ssm_message(data: &[u8]) {
    // No mutation finds a digest, so the input is also tried with the right one.
    let mut sealed = data.to_vec();
    if let Some(payload) = data.get(120..) {
        sealed[80..112].copy_from_slice(digest(&SHA256, payload).as_ref());
    }
    for bytes in [Bytes::copy_from_slice(data), sealed.into()] {
        let Some(Incoming::Sequenced(read)) = message::decode(&bytes) else { continue };
        assert!(bytes.ends_with(&read.payload) && bytes[80..112] == *digest(&SHA256, &read.payload).as_ref());
        let acknowledgement = message::acknowledgement(&read, Stamp::now());
        assert_eq!(message::decode(&acknowledgement), Some(Incoming::Acknowledged(read.sequence)));
    }
}

/// A session is never good for two targets, and one that is used has had every action accepted.
pub fn ssm_handshake(data: &[u8]) {
    let Ok(request) = Request::parse(data) else { return };
    request.needs_keep_alive();
    let response: Value = serde_json::from_str(&request.response()).expect("the response is JSON");
    let targets = ["api.invalid:443", "api.invalid:22", "localhost:443", "localhost:22", "[::1]:443"];
    let usable = targets.iter().flat_map(|text| text.parse::<Target>()).filter(|target| request.check(target).is_ok());
    let mut results = response["ProcessedClientActions"].as_array().into_iter().flatten();
    assert!(usable.count() <= usize::from(results.all(|result| result["ActionStatus"] == 1)));
}

/// Streams get the same bytes however messages cut the frames, and when the bytes are framed anew.
pub fn smux(data: &[u8]) {
    let whole = carried(data, usize::MAX);
    assert_eq!(whole, carried(data, 1));
    assert_eq!(whole, carried(data, 11));
    let framed = whole.0.iter().flat_map(|(stream, byte)| match byte {
        Some(byte) => super::smux::data(*stream, &[*byte]),
        None => super::smux::close(*stream),
    });
    assert_eq!(carried(&framed.collect::<Vec<_>>(), usize::MAX), (whole.0, true));
}

/// Each byte with its stream, `None` being a close; and whether it was all smux.
fn carried(data: &[u8], piece: usize) -> (Vec<(u32, Option<u8>)>, bool) {
    let mut parser = Parser::default();
    let mut carried = Vec::new();
    for piece in data.chunks(piece) {
        parser.push(piece);
        while let Some(event) = parser.next().transpose() {
            match event {
                Ok(Event::Data(stream, bytes)) => carried.extend(bytes.iter().map(|byte| (stream, Some(*byte)))),
                Ok(Event::Closed(stream)) => carried.push((stream, None)),
                Err(_) => return (carried, false),
            }
        }
    }
    (carried, true)
}
