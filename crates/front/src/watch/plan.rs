//! What a client's watch asks for, and the requests that stand in for it.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::query::Query;

/// Parameters that each slice or page sets for itself.
const REPLACED: [&str; 9] = [
    "allowWatchBookmarks",
    "continue",
    "limit",
    "pretty",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeoutSeconds",
    "watch",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Start {
    After(String),
    Now,
    /// With an ADDED event for each object there is and, if `marked`, a bookmark after the last.
    WithState {
        marked: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Plan {
    collection: Query,
    pub(super) start: Start,
    pub(super) bookmarks: bool,
    pub(super) timeout: Option<Duration>,
}

impl Plan {
    /// `None` unless the API server would take this for a watch.
    pub(crate) fn of(query: &Query) -> Option<Self> {
        let resource = query.resource().filter(|resource| resource.subresource.is_none())?;
        if !(resource.watch_prefix || (resource.name.is_none() && query.flag("watch")?)) {
            return None;
        }
        // Anything else is passed through, for the API server to refuse.
        let allowed_match = query.get("sendInitialEvents").map(|_| "NotOlderThan");
        if query.get("resourceVersionMatch").is_some_and(|wanted| Some(wanted) != allowed_match) {
            return None;
        }
        let mut collection = query.clone().without(&REPLACED);
        collection.path = resource.collection;
        if let Some(name) = resource.name {
            collection = collection
                .with("fieldSelector", format!("metadata.name={}", percent_decode_str(name).decode_utf8_lossy()));
        }
        let bookmarks = query.flag("allowWatchBookmarks") == Some(true);
        let start =
            match (query.flag("sendInitialEvents"), query.get("resourceVersion").filter(|version| *version != "0")) {
                (Some(true), _) => Start::WithState { marked: bookmarks },
                (_, Some(version)) => Start::After(version.to_owned()),
                (Some(false), None) => Start::Now,
                (None, None) => Start::WithState { marked: false },
            };
        // A timeout that is not a number is passed through, for the API server to refuse.
        let seconds = query.get("timeoutSeconds").map(str::parse).transpose().ok()?;
        Some(Self {
            collection,
            start,
            bookmarks,
            timeout: seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs),
        })
    }

    pub(super) fn list(&self, items: usize, token: &str) -> Query {
        self.collection.clone().with("limit", items).with("continue", token)
    }

    /// Bookmarks are always asked for: they keep an idle watch's position fresh.
    pub(super) fn watch(&self, after: &str, length: Duration) -> Query {
        let query = self.collection.clone().with("watch", true).with("allowWatchBookmarks", true);
        query.with("timeoutSeconds", length.as_millis().div_ceil(1000).max(1)).with("resourceVersion", after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(path: &str) -> Option<Plan> {
        Plan::of(&Query::parse(path))
    }

    #[test]
    fn where_a_watch_starts_follows_the_api_servers_rules() {
        for (query, start) in [
            ("", Start::WithState { marked: false }),
            ("resourceVersion=0", Start::WithState { marked: false }),
            ("resourceVersion=7", Start::After("7".into())),
            ("resourceVersion=7&sendInitialEvents=true&allowWatchBookmarks=true", Start::WithState { marked: true }),
            ("sendInitialEvents=false", Start::Now),
        ] {
            assert_eq!(plan(&format!("/api/v1/pods?watch=1&{query}")).unwrap().start, start, "{query}");
        }
    }

    #[test]
    fn a_watch_that_the_api_server_would_refuse_is_left_to_it() {
        assert_eq!(plan("/api/v1/pods?watch=1&resourceVersion=7&resourceVersionMatch=Exact"), None);
        assert!(plan("/api/v1/pods?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan").is_some());
    }

    #[test]
    fn only_collections_and_the_old_watch_paths_are_watches() {
        for path in ["/api/v1/pods", "/api/v1/pods?watch=false", "/api/v1/nodes/a?watch=1", "/healthz?watch=1"] {
            assert_eq!(plan(path), None, "{path}");
        }
        let old = plan("/api/v1/watch/nodes/a").unwrap().list(1, "");
        assert_eq!((&*old.path, old.get("fieldSelector")), ("/api/v1/nodes", Some("metadata.name=a")));
    }
}
