//! Names data by a short hash, so that a change can be noticed without keeping the data.

/// The same for the same data, whatever the order of its keys.
pub fn digest(mut value: serde_json::Value) -> String {
    value.sort_all_objects();
    hex::encode(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, value.to_string().as_bytes()).as_ref()[..16])
}
