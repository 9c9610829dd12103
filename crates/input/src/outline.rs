//! The line of every value in a YAML document, for faults that are found after it has been parsed.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

/// Read one with [`Text::yaml_documents`](crate::Text::yaml_documents).
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Outline(Spanned<Children>);

/// By key, or by index from 0.
#[derive(Debug, Default)]
struct Children(BTreeMap<String, Outline>);

impl Outline {
    pub fn line(&self) -> u64 {
        self.0.referenced.line()
    }

    /// The value at a key or an index, or this one if it has none there.
    pub fn at(&self, key: impl ToString) -> &Self {
        self.0.value.0.get(&key.to_string()).unwrap_or(self)
    }
}

impl<'de> Deserialize<'de> for Children {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E: Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Children {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.insert(self.0.len().to_string(), item);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.0.insert(key, value);
        }
        Ok(self)
    }
}
