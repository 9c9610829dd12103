//! The two encodings of a watch that kreach can cut and join. Tables are JSON.

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};

use super::event::{Event, Page};
use super::{json, protobuf};
use crate::status::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    Protobuf,
}

impl Page {
    pub(super) fn read(list: Response<Bytes>) -> Option<Self> {
        let page = match Encoding::of(list.headers())? {
            Encoding::Json => json::page(list.body())?,
            Encoding::Protobuf => protobuf::page(list.body())?,
        };
        (!page.version.is_empty()).then(|| Self { head: list.map(drop), ..page })
    }
}

impl Encoding {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        match headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim() {
            "application/json" => Some(Self::Json),
            "application/vnd.kubernetes.protobuf" => Some(Self::Protobuf),
            _ => None,
        }
    }

    /// Takes the first event off `buffer`, framing included, if all of it is there.
    pub(super) fn split_event(self, buffer: &mut BytesMut) -> Option<Bytes> {
        let length = match self {
            Self::Json => buffer.iter().position(|byte| *byte == b'\n')? + 1,
            Self::Protobuf => (u32::from_be_bytes(*buffer.first_chunk()?) as usize).saturating_add(4),
        };
        (length <= buffer.len()).then(|| buffer.split_to(length).freeze())
    }

    pub(super) fn event(self, bytes: &[u8]) -> Option<Event> {
        match self {
            Self::Json => json::read_event(bytes),
            Self::Protobuf => protobuf::read_event(bytes),
        }
    }

    pub(super) fn error(self, status: &Status) -> Bytes {
        match self {
            Self::Json => json::event("ERROR", &status.to_json()),
            Self::Protobuf => protobuf::error(status),
        }
    }
}

/// An `Accept` header without CBOR. Clients that offer it read whichever type they are sent.
pub(super) fn readable(accept: &str) -> String {
    let kept: Vec<_> = accept.split(',').filter(|choice| !choice.contains("application/cbor")).collect();
    if kept.is_empty() { "application/json".to_owned() } else { kept.join(",") }
}

/// The `Accept` header that asks for a list of what this one asks to watch.
pub(super) fn for_list(accept: &str) -> String {
    let choice = |choice: &str| {
        let parameters = choice.split(';').map(str::trim).filter(|parameter| *parameter != "stream=watch");
        let listed = |parameter| {
            if parameter == "as=PartialObjectMetadata" { "as=PartialObjectMetadataList" } else { parameter }
        };
        parameters.map(listed).collect::<Vec<_>>().join(";")
    };
    accept.split(',').map(choice).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::event::Kind;
    use super::*;

    #[test]
    fn accept_headers_are_adapted() {
        assert_eq!(readable("application/cbor;q=1,application/json"), "application/json");
        assert_eq!(
            for_list("a/b;stream=watch, a/c;as=PartialObjectMetadata;v=v1"),
            "a/b,a/c;as=PartialObjectMetadataList;v=v1"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_event_is_split_off_only_when_whole(message: String, protobuf: bool, cut: prop::sample::Index) {
            let encoding = if protobuf { Encoding::Protobuf } else { Encoding::Json };
            let event = encoding.error(&Status::new(http::StatusCode::GONE, message));
            let (first, rest) = event.split_at(cut.index(event.len()));
            let mut buffer = BytesMut::from(first);
            prop_assert_eq!(encoding.split_event(&mut buffer), None);
            buffer.extend_from_slice(&[rest, first].concat());
            prop_assert_eq!(encoding.split_event(&mut buffer), Some(event.clone()));
            prop_assert_eq!(encoding.event(&event).map(|event| event.kind), Some(Kind::Error));
        }
    }
}
