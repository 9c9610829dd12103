//! Watch events in Kubernetes' protobuf, read and written by field number, so that no object's type need be known.
//!
//! An event is a 32-bit length and a `WatchEvent`. An object is `k8s\0` and an `Unknown` that holds its type and its
//! bytes. Every object and list has its metadata in field 1, and every list its items in field 2. The numbers are
//! those of apimachinery's `generated.proto` files.

use bytes::Bytes;

use super::event::{END_MARK, Event, Page, collect_added};
use crate::status::Status;

pub(super) const STREAM_TYPE: &str = "application/vnd.kubernetes.protobuf;stream=watch";
const MAGIC: &[u8] = b"k8s\0";

const VARINT: u64 = 0;
const DELIMITED: u64 = 2;

const EVENT_TYPE: u64 = 1;
const EVENT_OBJECT: u64 = 2;
const EXTENSION_RAW: u64 = 1;
const UNKNOWN_TYPE: u64 = 1;
const UNKNOWN_RAW: u64 = 2;
const UNKNOWN_ENCODING: u64 = 3;
const UNKNOWN_MEDIA_TYPE: u64 = 4;
const TYPE_API_VERSION: u64 = 1;
const TYPE_KIND: u64 = 2;
const METADATA: u64 = 1;
const OBJECT_VERSION: u64 = 6;
const OBJECT_ANNOTATIONS: u64 = 12;
const MAP_KEY: u64 = 1;
const MAP_VALUE: u64 = 2;
const LIST_ITEMS: u64 = 2;
const LIST_VERSION: u64 = 2;
const LIST_CONTINUE: u64 = 3;
const STATUS_STATUS: u64 = 2;
const STATUS_MESSAGE: u64 = 3;
const STATUS_REASON: u64 = 4;
const STATUS_CODE: u64 = 6;

pub(super) fn read_event(framed: &[u8]) -> Option<Event> {
    let event = framed.get(4..)?;
    let object = field(event, &[EVENT_OBJECT, EXTENSION_RAW])?.strip_prefix(MAGIC)?;
    Some(Event::new(text(event, &[EVENT_TYPE])?, text(object, &[UNKNOWN_RAW, METADATA, OBJECT_VERSION])?))
}

pub(super) fn page(list: &[u8]) -> Option<Page> {
    let unknown = list.strip_prefix(MAGIC)?;
    let api_version = text(unknown, &[UNKNOWN_TYPE, TYPE_API_VERSION])?;
    let kind = text(unknown, &[UNKNOWN_TYPE, TYPE_KIND])?.strip_suffix("List")?;
    let list = field(unknown, &[UNKNOWN_RAW])?;
    let version = text(list, &[METADATA, LIST_VERSION])?;
    let annotation = message(&[(MAP_KEY, END_MARK.as_bytes()), (MAP_VALUE, b"true")]);
    let mark = message(&[(OBJECT_VERSION, version.as_bytes()), (OBJECT_ANNOTATIONS, &annotation)]);
    let items = repeated(list, LIST_ITEMS)?.into_iter();
    Some(Page {
        version: version.to_owned(),
        next: text(list, &[METADATA, LIST_CONTINUE])?.to_owned(),
        added: collect_added(items.map(|item| event("ADDED", api_version, kind, item)))?,
        end_mark: event("BOOKMARK", api_version, kind, &message(&[(METADATA, &mark)])),
        ..Page::default()
    })
}

pub(super) fn error(status: &Status) -> Bytes {
    let mut object = message(&[
        (STATUS_STATUS, b"Failure"),
        (STATUS_MESSAGE, status.message().as_bytes()),
        (STATUS_REASON, status.reason().as_bytes()),
    ]);
    put_varint(&mut object, STATUS_CODE << 3 | VARINT);
    put_varint(&mut object, status.code.as_u16().into());
    event("ERROR", "v1", "Status", &object)
}

fn event(event_type: &str, api_version: &str, kind: &str, object: &[u8]) -> Bytes {
    let own_type = message(&[(TYPE_API_VERSION, api_version.as_bytes()), (TYPE_KIND, kind.as_bytes())]);
    let unknown =
        [(UNKNOWN_TYPE, &own_type[..]), (UNKNOWN_RAW, object), (UNKNOWN_ENCODING, b""), (UNKNOWN_MEDIA_TYPE, b"")];
    let object = [MAGIC, &message(&unknown)].concat();
    let event = message(&[(EVENT_TYPE, event_type.as_bytes()), (EVENT_OBJECT, &message(&[(EXTENSION_RAW, &object)]))]);
    [&u32::try_from(event.len()).unwrap_or(u32::MAX).to_be_bytes(), &event[..]].concat().into()
}

fn message(fields: &[(u64, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, bytes) in fields {
        put_varint(&mut out, number << 3 | DELIMITED);
        put_varint(&mut out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }
    out
}

fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn text<'a>(message: &'a [u8], path: &[u64]) -> Option<&'a str> {
    str::from_utf8(field(message, path)?).ok()
}

/// The bytes at a path of nested fields. An absent field is empty; only a malformed message gives `None`.
fn field<'a>(message: &'a [u8], path: &[u64]) -> Option<&'a [u8]> {
    path.iter().try_fold(message, |message, number| Some(repeated(message, *number)?.pop().unwrap_or_default()))
}

fn repeated(mut message: &[u8], number: u64) -> Option<Vec<&[u8]>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let tag = take_varint(&mut message)?;
        let length = match tag & 7 {
            VARINT => take_varint(&mut message).map(|_| 0)?,
            DELIMITED => take_varint(&mut message)?.try_into().ok()?,
            1 => size_of::<u64>(),
            5 => size_of::<u32>(),
            _ => return None,
        };
        let bytes = message.split_off(..length)?;
        if tag == number << 3 | DELIMITED {
            found.push(bytes);
        }
    }
    Some(found)
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_version_is_found_beside_any_content_and_a_cut_event_is_refused(version: String, content: Vec<u8>, cut: prop::sample::Index) {
            let metadata = message(&[(1, &content), (OBJECT_VERSION, version.as_bytes())]);
            let bytes = event("MODIFIED", "v1", "Pod", &message(&[(METADATA, &metadata), (2, &content)]));
            prop_assert_eq!(read_event(&bytes), Some(Event::new("MODIFIED", &version)));
            prop_assert_eq!(read_event(&bytes[..cut.index(bytes.len())]), None);
        }
    }
}
