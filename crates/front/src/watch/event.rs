//! What a watch is made of, in either encoding.

use bytes::Bytes;
use http::Response;

/// Marks the bookmark that follows a watch's opening events.
pub(super) const END_MARK: &str = "k8s.io/initial-events-end";
/// For one page's events. Each repeats its list's type, so they can be far larger than the page.
const MAX_ADDED_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Change,
    Bookmark,
    Error,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub kind: Kind,
    pub version: String,
}

impl Event {
    pub(super) fn new(kind: &str, version: &str) -> Self {
        let kind = match kind {
            "BOOKMARK" => Kind::Bookmark,
            "ERROR" => Kind::Error,
            _ => Kind::Change,
        };
        Self { kind, version: version.to_owned() }
    }
}

/// One page of a list, as the events that a watch would open with.
#[derive(Default)]
pub(super) struct Page {
    pub head: Response<()>,
    pub version: String,
    /// The token for the next page; empty on the last.
    pub next: String,
    pub added: Vec<Bytes>,
    pub end_mark: Bytes,
}

/// `None` as soon as they are too large.
pub(super) fn collect_added(events: impl Iterator<Item = Bytes>) -> Option<Vec<Bytes>> {
    let mut total = 0;
    let within_limit = |event: Bytes| {
        total += event.len();
        (total <= MAX_ADDED_BYTES).then_some(event)
    };
    events.map(within_limit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_whose_events_have_no_end_is_refused() {
        assert_eq!(collect_added(std::iter::repeat(Bytes::from(vec![0; 1 << 20]))), None);
    }
}
