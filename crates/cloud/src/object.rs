//! What an object store returns.

use bytes::Bytes;
use http::Response;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

pub struct Object {
    pub content: Bytes,
    pub modified: Option<Timestamp>,
}

impl From<Response<Bytes>> for Object {
    fn from(reply: Response<Bytes>) -> Self {
        let date = reply.headers().get(http::header::LAST_MODIFIED);
        let modified = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        Self { content: reply.into_body(), modified }
    }
}
