//! Fuzzes watch events, and the lists that a watch opens with.

use bytes::{Bytes, BytesMut};

use super::encoding::Encoding;
use super::event::{Event, Page};
use super::{json, protobuf};

pub fn watch_json(data: &[u8]) {
    check(Encoding::Json, data, json::page(data));
}

pub fn watch_protobuf(data: &[u8]) {
    check(Encoding::Protobuf, data, protobuf::page(data));
}

/// Events are the same however they are split. Those made from a list are whole, and end at the list's version.
fn check(encoding: Encoding, data: &[u8], page: Option<Page>) {
    let whole = events(encoding, data, usize::MAX);
    assert_eq!(whole, events(encoding, data, 13));
    assert!(data.starts_with(&whole.concat()));
    for event in &whole {
        encoding.event(event);
    }
    if let Some(page) = page {
        assert_eq!(events(encoding, &page.added.concat(), usize::MAX), page.added);
        assert_eq!(encoding.event(&page.end_mark), Some(Event::new("BOOKMARK", &page.version)));
    }
}

fn events(encoding: Encoding, data: &[u8], piece: usize) -> Vec<Bytes> {
    let mut buffer = BytesMut::new();
    let mut events = Vec::new();
    for piece in data.chunks(piece) {
        buffer.extend_from_slice(piece);
        events.extend(std::iter::from_fn(|| encoding.split_event(&mut buffer)));
    }
    events
}
