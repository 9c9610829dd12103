//! What an object store returns.

use bytes::Bytes;
use http::Response;
use jiff::Timestamp;

pub struct Object {
    pub content: Bytes,
    pub modified: Option<Timestamp>,
}

impl From<Response<Bytes>> for Object {
    fn from(reply: Response<Bytes>) -> Self {
        let modified = crate::header::date(reply.headers(), "last-modified");
        Self { content: reply.into_body(), modified }
    }
}
