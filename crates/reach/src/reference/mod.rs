//! References: values that kreach.yaml points at instead of holding. This module reads how they are written;
//! [`Resolver`] fetches them.

mod resolver;

use std::fmt;

pub(crate) use resolver::{Resolver, input_failure, read_file};
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Reference {
    source: Source,
    /// Picks from a JSON value.
    field: Option<String>,
}

/// What is read once, however many values come from it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Source {
    File(String),
    Env(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    file: Option<String>,
    env: Option<String>,
    field: Option<String>,
}

impl TryFrom<Written> for Reference {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let mut sources = [written.file.map(Source::File), written.env.map(Source::Env)].into_iter().flatten();
        match (sources.next(), sources.next()) {
            (Some(source), None) => Ok(Self { source, field: written.field }),
            _ => Err("a reference has exactly one of `file` and `env`"),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::File(path) => write!(f, "the file {path}"),
            Source::Env(name) => write!(f, "the variable {name}"),
        }
    }
}
