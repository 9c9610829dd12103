//! What kreach and the relay say to each other: one JSON [`Request`] per invocation, answered with [`Frame`]s.
//!
//! Both invoke APIs carry the same bytes. A reply always ends in `End` or `Failed`, so a cut one cannot pass for whole.

mod exchange;
mod reply;
mod request;

pub use exchange::Exchange;
use http::{HeaderMap, HeaderName, HeaderValue};
pub use reply::{DecodeError, Decoder, Ending, Frame, Head, MAX_UNSTREAMED_BYTES, PREAMBLE, Problem, ProblemKind};
pub use request::{MAX_BODY_BYTES, Request, Slice};
use serde::{Deserialize, Serialize};

/// Raised by any change that the other side's older code would misread.
pub const VERSION: u8 = 1;

/// Headers that describe one connection rather than the message (RFC 9110 section 7.6.1), or its framing.
const NOT_CARRIED: [&str; 11] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// End-to-end headers. Each byte of a value is one character, so values that are not UTF-8 survive JSON.
/// There is no `Debug`, because they hold tokens.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Headers(Vec<(String, String)>);

impl From<&HeaderMap> for Headers {
    fn from(map: &HeaderMap) -> Self {
        let text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
        Self(
            map.iter().filter(|(name, _)| carried(name)).map(|(name, value)| (name.to_string(), text(value))).collect(),
        )
    }
}

impl Headers {
    /// `None` if a name or a value is not valid in HTTP.
    pub fn to_map(&self) -> Option<HeaderMap> {
        let mut map = HeaderMap::new();
        for (name, value) in &self.0 {
            let name = HeaderName::try_from(name).ok()?;
            let bytes = value.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<_>>>()?;
            if carried(&name) {
                map.try_append(name, HeaderValue::try_from(bytes).ok()?).ok()?;
            }
        }
        Some(map)
    }
}

fn carried(name: &HeaderName) -> bool {
    !NOT_CARRIED.contains(&name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_and_binary_headers_cross_and_connection_headers_do_not() {
        let mut map = HeaderMap::new();
        map.append("impersonate-group", HeaderValue::from_static("a"));
        map.append("impersonate-group", HeaderValue::from_bytes(b"\xff\xc3\xa9").unwrap());
        let expected = map.clone();
        map.append("host", HeaderValue::from_static("elsewhere"));
        assert_eq!(Headers::from(&map).to_map().unwrap(), expected);
    }

    #[test]
    fn a_header_cannot_smuggle_another() {
        assert!(Headers(vec![("a".into(), "b\r\nHost: c".into())]).to_map().is_none());
        assert!(Headers(vec![("Host".into(), "c".into())]).to_map().unwrap().is_empty());
    }
}
