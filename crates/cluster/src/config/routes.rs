//! The forms of `via`, and the named routes that it can refer to.

use std::collections::BTreeMap;
use std::fmt;

use kreach_input::nearest;
use kreach_values::spec::Problem;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Location, Spanned};

use crate::hops::{HopSpec, RouteName};

/// Routes that name each other could otherwise go round for ever, or multiply.
const MOST_NAMES: usize = 32;

pub(super) type Hops = Vec<Spanned<HopSpec>>;

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Routes(BTreeMap<String, Route>);

#[derive(Deserialize)]
#[serde(transparent)]
struct Route(#[serde(deserialize_with = "hops")] Hops);

impl Routes {
    /// Replaces each name with its route's hops.
    pub(super) fn expand(&self, via: &mut Hops) -> Result<(), Problem> {
        for _ in 0..=MOST_NAMES {
            let Some((index, name)) = first_name(via) else { return Ok(()) };
            let hops = self.0.get(name).ok_or_else(|| self.unknown(name))?.0.clone();
            via.splice(index..=index, hops);
        }
        let message = format!("its route names more than {MOST_NAMES} others");
        Err(Problem::new(message, "look for a route that names itself, directly or through another"))
    }

    fn unknown(&self, name: &str) -> Problem {
        let hint = match nearest(name, self.0.keys().map(String::as_str)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "add it under `routes`, or write a list of hops, as in `via: [{ssh: HOST}]`".to_owned(),
        };
        // A URL may hold a password.
        let name = if name.contains("://") { "by that name" } else { &format!("`{name}`") };
        Problem::new(format!("there is no route {name}"), hint)
    }
}

fn first_name(via: &Hops) -> Option<(usize, &str)> {
    via.iter().enumerate().find_map(|(index, hop)| match &hop.value {
        HopSpec::Route(RouteName(name)) => Some((index, name.as_str())),
        _ => None,
    })
}

/// Reads a list of hops, or a route's name.
pub(super) fn hops<'de, D: Deserializer<'de>>(from: D) -> Result<Hops, D::Error> {
    from.deserialize_any(Via)
}

struct Via;

impl<'de> Visitor<'de> for Via {
    type Value = Hops;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of hops, or the name of a route")
    }

    fn visit_unit<E>(self) -> Result<Hops, E> {
        Ok(Vec::new())
    }

    fn visit_str<E>(self, name: &str) -> Result<Hops, E> {
        Ok(vec![Spanned::new(HopSpec::Route(RouteName(name.to_owned())), Location::UNKNOWN, Location::UNKNOWN)])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, hops: A) -> Result<Hops, A::Error> {
        Hops::deserialize(SeqAccessDeserializer::new(hops))
    }

    fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<Hops, A::Error> {
        Err(de::Error::custom("a route is a list, so put `- ` before each hop"))
    }
}
