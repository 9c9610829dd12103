//! Settings that a kubeconfig leaves empty.

use serde::{Deserialize, Deserializer};

/// Go writes an unset string as an empty one.
pub(super) fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.filter(|text| !text.is_empty()))
}

/// A list that may be null, and whose items may be: Go reads those as empty ones.
pub(super) fn items<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<Vec<T>, D::Error> {
    let items = Option::<Vec<Option<T>>>::deserialize(from)?;
    Ok(items.into_iter().flatten().map(Option::unwrap_or_default).collect())
}
