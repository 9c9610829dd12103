//! The payload of an invocation. Lambda insists on JSON.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Headers, Problem, ProblemKind, VERSION};

/// In base64 this leaves room for headers under Lambda's 6 MB. The API server itself takes 3 MiB.
pub const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The `HOST:PORT` that the caller means. The relay only compares it with its own, and refuses on a difference.
    pub server: String,
    pub method: String,
    /// With any query.
    pub path: String,
    pub headers: Headers,
    #[serde(with = "base64_text")]
    pub body: Bytes,
    /// Whether the caller used InvokeWithResponseStream, which a function cannot tell.
    pub stream: bool,
    pub slice: Option<Slice>,
}

/// Asks for only the first part of an endless reply. The caller finds the place to resume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// How long after the head to cut.
    pub millis: u32,
    /// How long after the first data to cut, if that is sooner.
    pub linger_millis: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    kreach: u8,
    request: T,
}

impl Request {
    pub fn encode(&self) -> serde_json::Result<Bytes> {
        serde_json::to_vec(&Versioned { kreach: VERSION, request: self }).map(Bytes::from)
    }

    /// A refusal never quotes the payload, as serde's own message would.
    pub fn decode(payload: &[u8]) -> Result<Self, Problem> {
        let refuse = |message: String| Problem::new(ProblemKind::BadRequest, message);
        match serde_json::from_slice::<Versioned<Option<serde::de::IgnoredAny>>>(payload).map(|found| found.kreach) {
            Ok(VERSION) => serde_json::from_slice::<Versioned<Self>>(payload)
                .map(|found| found.request)
                .map_err(|error| refuse(format!("the request is malformed at column {}", error.column()))),
            Ok(other) => Err(refuse(format!("the caller speaks version {other}, and this relay {VERSION}"))),
            Err(_) => Err(refuse("the payload is not a kreach request".to_owned())),
        }
    }
}

mod base64_text {
    use std::borrow::Cow;

    use base64::display::Base64Display;
    use base64::prelude::*;
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de};

    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    pub(super) fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(&*Text::deserialize(deserializer)?.0).map(Bytes::from).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_stays_as_deployed_relays_read_it() {
        let payload = r#"{"kreach":1,"request":{"server":"api:443","method":"PUT","path":"/x?y","headers":[["a","b"]],"body":"/wA=","stream":true,"slice":{"millis":5,"linger_millis":null}}}"#;
        let request = Request::decode(payload.as_bytes()).unwrap();
        assert_eq!(request.body, b"\xff\0"[..]);
        assert_eq!(request.encode().unwrap(), payload);
    }

    #[test]
    fn a_refusal_gives_the_reason_and_none_of_the_payload() {
        for (payload, reason) in [
            (r#"{"kreach":2,"new":"hunter2"}"#, "version 2"),
            (r#"{"kreach":1,"request":{"stream":"hunter2"}}"#, "malformed"),
            (r#""hunter2""#, "not a kreach request"),
        ] {
            let message = Request::decode(payload.as_bytes()).err().unwrap().message;
            assert!(message.contains(reason) && !message.contains("hunter2"), "{message}");
        }
    }
}
