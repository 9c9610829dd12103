//! The fuzz targets of this crate's private parsers.

pub use crate::logs::fuzz::seam;
use crate::query::Query;
pub use crate::watch::fuzz::{watch_json, watch_protobuf};

/// A request that is sent on asks for the same, and its collection is one.
pub fn request_path(data: &[u8]) {
    let query = Query::parse(&String::from_utf8_lossy(data));
    assert_eq!(Query::parse(&query.to_string()), query);
    assert_eq!(Query::parse(&query.clone().with("limit", 1).to_string()).get("limit"), Some("1"));
    if let Some(resource) = query.resource().filter(|resource| !resource.watch_prefix) {
        let collection = Query::parse(&resource.collection);
        assert_eq!(
            collection.resource().map(|found| (found.collection, found.name)),
            Some((resource.collection, None))
        );
    }
}
