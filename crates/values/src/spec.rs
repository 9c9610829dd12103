//! What the parts of kreach.yaml share: readers for common keys, and how a part reports what is wrong with it.

use std::fmt;

use kreach_net::Failure;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Location;

/// Reads a key with nothing after it as if it were absent.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Reads a part's keys, or one line of text that `short` turns into them.
pub fn keys_or_text<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
    short: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Either<T>(fn(&str) -> Result<T, String>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("keys, indented under this one, or one line of text")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text).map_err(E::custom)
        }

        fn visit_unit<E: de::Error>(self) -> Result<T, E> {
            T::deserialize(MapDeserializer::new(std::iter::empty::<((), ())>()))
        }

        fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<T, A::Error> {
            T::deserialize(MapAccessDeserializer::new(keys))
        }
    }
    from.deserialize_any(Either(short))
}

pub fn parse_port(text: &str) -> Result<u16, Failure> {
    let port = text.trim().parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| Failure::invalid("the `port` is not a port number").with_hint("give one from 1 to 65535"))
}

/// Something wrong with an entry that its shape alone does not show.
#[derive(Debug)]
pub struct Problem {
    pub message: String,
    pub hint: String,
    pub place: Option<Location>,
}

impl Problem {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into(), place: None }
    }

    pub fn at(self, place: Location) -> Self {
        Self { place: Some(place), ..self }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::new(failure.message, failure.hint.unwrap_or_else(|| "correct the value".to_owned()))
    }
}
