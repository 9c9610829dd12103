//! A request's path and query, read as the API server reads them.

use std::fmt;

use url::form_urlencoded;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Query {
    pub path: String,
    pairs: Vec<(String, String)>,
}

/// What a path under `/api` or `/apis` names.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Resource<'a> {
    /// The path of the collection that it is, or is in.
    pub collection: String,
    pub name: Option<&'a str>,
    pub subresource: Option<&'a str>,
    /// Whether it has the deprecated `/watch/` prefix.
    pub watch_prefix: bool,
}

impl Query {
    pub(crate) fn parse(path_and_query: &str) -> Self {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        Self { path: path.to_owned(), pairs: form_urlencoded::parse(query.as_bytes()).into_owned().collect() }
    }

    /// The first value, unless it is empty.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.first(name).filter(|value| !value.is_empty())
    }

    /// Any value but `0` and `false` is true, an empty one included.
    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.first(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    fn first(&self, name: &str) -> Option<&str> {
        self.pairs.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub(crate) fn with(self, name: &str, value: impl ToString) -> Self {
        let mut query = self.without(&[name]);
        query.pairs.push((name.to_owned(), value.to_string()));
        query
    }

    pub(crate) fn without(mut self, names: &[&str]) -> Self {
        self.pairs.retain(|(key, _)| !names.contains(&&**key));
        self
    }

    pub(crate) fn resource(&self) -> Option<Resource<'_>> {
        let segments: Vec<_> = self.path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, rest) = match segments[..] {
            ["api", ..] => segments.split_at_checked(2)?,
            ["apis", ..] => segments.split_at_checked(3)?,
            _ => return None,
        };
        let (watch_prefix, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (collection, rest) = match rest {
            ["namespaces", _, next, ..] if !matches!(*next, "status" | "finalize") => rest.split_at(3),
            _ => rest.split_at_checked(1)?,
        };
        let collection = format!("/{}/{}", group.join("/"), collection.join("/"));
        Some(Resource { collection, name: rest.first().copied(), subresource: rest.get(1).copied(), watch_prefix })
    }
}

impl Resource<'_> {
    pub(crate) fn pod_subresource(&self) -> Option<&str> {
        self.subresource.filter(|_| self.collection.starts_with("/api/") && self.collection.ends_with("/pods"))
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}?{}",
            self.path,
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_split_into_collection_name_and_subresource() {
        for (path, expected) in [
            ("/api/v1/namespaces", Some(("/api/v1/namespaces", None, None))),
            ("/api/v1/namespaces/a/status", Some(("/api/v1/namespaces", Some("a"), Some("status")))),
            ("/api/v1/namespaces/a/pods/exec/log", Some(("/api/v1/namespaces/a/pods", Some("exec"), Some("log")))),
            ("/apis/apps/v1/watch/namespaces/a/sets/b", Some(("/apis/apps/v1/namespaces/a/sets", Some("b"), None))),
            ("/apis/apps/v1", None),
            ("/version", None),
        ] {
            let query = Query::parse(path);
            let found = query.resource();
            assert_eq!(found.as_ref().map(|found| (&*found.collection, found.name, found.subresource)), expected);
        }
    }

    #[test]
    fn a_selector_survives_other_changes() {
        let query = Query::parse("/x?labelSelector=a+in+(b%2Bc%26)&watch&limit=1").with("limit", 2);
        assert_eq!(Query::parse(&query.to_string()).get("labelSelector"), Some("a in (b+c&)"));
        assert_eq!((query.flag("watch"), query.get("limit")), (Some(true), Some("2")));
    }
}
