//! One entry of the file to be.

use kreach_net::Failure;
use kreach_values::input_failure;
use serde_json::{Map, Value, json};

use crate::config::ClusterSpec;
use crate::hops::HopSpec;
use crate::source::EksSpec;

/// The keys of a source that differ from one colleague to the next.
const PERSONAL_KEYS: [&str; 3] = ["profile", "context", "path"];

pub struct Draft {
    pub name: String,
    /// What it was drafted from: a context, or a cluster's id in its cloud.
    pub context: String,
    /// Its key in kreach.yaml, and what goes under that.
    pub(super) source: (&'static str, Value),
    /// Its API server, since the source would otherwise take any cluster of that name.
    pub(super) server: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) via: Vec<Value>,
}

impl Draft {
    pub(super) fn new(name: &str, (kind, mut keys): (&'static str, Value)) -> Self {
        keys.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        let name = name.to_owned();
        Self { context: name.clone(), name, source: (kind, keys), server: None, namespace: None, via: Vec::new() }
    }

    /// Takes hops in their `--via` form.
    pub fn set_route(&mut self, hops: &[impl AsRef<str>]) -> Result<(), Failure> {
        let mut specs = Vec::new();
        for hop in hops.iter().map(AsRef::as_ref) {
            let spec: HopSpec = hop.parse().map_err(Failure::invalid)?;
            spec.hop()
                .check_shareable()
                .map_err(|problem| Failure::invalid(problem.message).with_hint(problem.hint))?;
            specs.push(spec);
        }
        let via = specs.iter().map(|spec| without_nulls(json!(spec))).collect();
        let eks = (self.source.0 == "eks").then(|| EksSpec::named(&self.name));
        ClusterSpec { eks, ..ClusterSpec::default() }.set_route(specs).map_err(input_failure)?;
        self.via = via;
        Ok(())
    }

    /// Removes what belongs in kreach.local.yaml, and gives it as the keys of an entry there.
    pub(super) fn take_personal_keys(&mut self) -> Map<String, Value> {
        let (kind, source) = &mut self.source;
        let mut take = |key: &str| Some((key.to_owned(), source.as_object_mut()?.shift_remove(key)?));
        let taken: Map<_, _> = PERSONAL_KEYS.into_iter().filter_map(&mut take).collect();
        (!taken.is_empty()).then(|| ((*kind).to_owned(), taken.into())).into_iter().collect()
    }

    pub(super) fn keys(&self) -> Map<String, Value> {
        let keys = [
            (self.source.0, Some(self.source.1.clone())),
            ("server", self.server.clone().map(Value::from)),
            ("namespace", self.namespace.clone().map(Value::from)),
            ("via", (!self.via.is_empty()).then(|| self.via.clone().into())),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}

fn without_nulls(mut value: Value) -> Value {
    crate::config::remove_unset(&mut value);
    value
}

/// `stem`, or else the first of `stem-2`, `stem-3` and so on that is free.
pub(super) fn free_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = (1..).map(|n| if n == 1 { stem.to_owned() } else { format!("{stem}-{n}") });
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
