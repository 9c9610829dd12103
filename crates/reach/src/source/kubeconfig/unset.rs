//! Settings that a kubeconfig leaves empty.

use serde::{Deserialize, Deserializer};

/// Go writes an unset string as an empty one.
pub(super) fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.filter(|text| !text.is_empty()))
}
