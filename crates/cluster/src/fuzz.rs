//! The fuzz targets of this crate's private parsers, each written beside its parser.

pub use crate::lambda::fuzz::request_path;
pub use crate::lambda::logs::fuzz::seam;
pub use crate::lambda::watch::fuzz::{watch_json, watch_protobuf};
