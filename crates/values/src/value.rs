//! A string in kreach.yaml, which may be written out or be a reference.

use std::borrow::Cow;
use std::fmt;

use kreach_net::Failure;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde::{Serialize, Serializer};

use super::{Reference, Written};
use crate::spec::Problem;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Text(String),
    Reference(Box<Reference>),
}

impl Value {
    /// The text, if it is written out.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Reference(_) => None,
        }
    }

    /// Applies `parse` now to text that is written out. A reference meets it when it is resolved.
    pub fn check<T>(&self, parse: impl FnOnce(&str) -> Result<T, Failure>) -> Result<(), Problem> {
        self.literal().map(parse).transpose().map(drop).map_err(Into::into)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

/// As kreach.yaml would have it, so a port is a number.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => match text.parse::<u16>() {
                Ok(number) if number.to_string() == *text => serializer.serialize_u16(number),
                _ => serializer.serialize_str(text),
            },
            Self::Reference(reference) => reference.serialize(serializer),
        }
    }
}

impl JsonSchema for Value {
    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({
            "anyOf": [{ "type": ["string", "integer", "boolean"] }, generator.subschema_for::<Written>()],
        })
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, or a reference such as {file: PATH}")
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Value, E> {
        Err(E::custom("put this value in quotes: YAML reads it as a number, which would turn 1.10 into 1.1"))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Value::Reference)
    }
}
