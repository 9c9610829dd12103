//! kreach.yaml: finding it, reading it, and checking all that can be checked without a network.

mod cluster;
mod destination;
pub mod edit;
mod faults;
pub(crate) mod flow;
mod locate;
mod schema;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use cluster::EXPORTED_VARIABLES;
pub use cluster::{ClusterSpec, DEFAULT_ROUTE_TIMEOUT, RouteTimeout, TlsMode};
pub(crate) use destination::Destination;
use kreach_input::{InputError, Text, nearest};
use kreach_values::Value;
use kreach_values::spec::{Problem, nullable};
pub use locate::{FILE_NAME, locate};
pub use schema::json_schema;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::{Location, Spanned};

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, bound(deserialize = "Cluster: Deserialize<'de>"))]
#[schemars(title = "kreach.yaml", bound = "")]
struct File<Cluster = ClusterSpec> {
    /// The version of this format, which is 1. A file of a later version is refused.
    #[serde(default, rename = "version")]
    #[schemars(with = "Option<u32>", range(min = 1, max = FORMAT_VERSION))]
    _version: Option<Value>,
    /// The clusters, by name.
    #[serde(default, deserialize_with = "nullable")]
    #[schemars(with = "BTreeMap<String, Option<ClusterSpec>>")]
    clusters: BTreeMap<String, Spanned<Cluster>>,
}

/// One cluster's entry, with what is needed to understand it away from its file.
#[derive(Debug, Clone)]
pub struct Entry {
    pub name: String,
    /// Where relative paths start.
    pub root: PathBuf,
    pub spec: ClusterSpec,
}

pub struct Config {
    name: String,
    entries: Vec<Entry>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, InputError> {
        let absolute = std::path::absolute(path).map_err(|error| InputError::new(error.to_string()))?;
        Self::parse(&Text::read(path)?, absolute.parent().unwrap_or(&absolute))
    }

    pub fn parse(text: &Text, root: &Path) -> Result<Self, InputError> {
        check_version(text)?;
        let clusters = text.yaml::<File>()?.map(|file| file.clusters).unwrap_or_default();
        if clusters.is_empty() {
            return Err(
                InputError::new(format!("{} lists no cluster", text.name())).with_hint("add one under `clusters:`")
            );
        }
        let mut entries = Vec::new();
        for (name, spec) in clusters {
            if let Some(fault) = entry_faults(text, &name, &spec.value, spec.referenced).into_iter().next() {
                return Err(fault);
            }
            entries.push(Entry { name, root: root.to_owned(), spec: spec.value });
        }
        Ok(Self { name: text.name().to_owned(), entries })
    }

    /// Every fault that can be found, where [`Config::parse`] stops at the first. It reads no other file.
    pub fn faults(text: &Text) -> Vec<InputError> {
        let Err(first) = Self::parse(text, Path::new("")) else { return Vec::new() };
        if check_version(text).is_err() {
            return vec![first];
        }
        let (mut faults, entries) = faults::read_entries(text);
        for (name, spec) in entries {
            faults.extend(entry_faults(text, &name.value, &spec, name.referenced));
        }
        for fault in [Some(first), text.yaml::<File<IgnoredAny>>().err()].into_iter().flatten() {
            if faults.iter().all(|known| known.reason() != fault.reason()) {
                faults.push(fault);
            }
        }
        faults.sort_by_key(InputError::line);
        faults
    }

    /// The named cluster, or with no name the only one.
    pub fn entry(&self, name: Option<&str>) -> Result<Entry, InputError> {
        let names = || self.entries.iter().map(|entry| entry.name.as_str());
        let choices = || format!("name one of: {}", names().collect::<Vec<_>>().join(", "));
        match (name, &self.entries[..]) {
            (None, [only]) => Ok(only.clone()),
            (None, _) => Err(InputError::new(format!("{} lists several clusters", self.name)).with_hint(choices())),
            (Some(name), entries) => entries.iter().find(|entry| entry.name == name).cloned().ok_or_else(|| {
                let hint = nearest(name, names()).map_or_else(choices, |meant| format!("did you mean `{meant}`?"));
                InputError::new(format!("{} has no cluster `{name}`", self.name)).with_hint(hint)
            }),
        }
    }
}

/// What an entry's shape alone does not show.
fn entry_faults(text: &Text, name: &str, spec: &ClusterSpec, entry: Location) -> Vec<InputError> {
    let fault = |Problem { message, hint, place }| {
        text.error_in(place.unwrap_or(entry), &format!("cluster `{name}`: {message}")).with_hint(hint)
    };
    check_name(name).err().into_iter().chain(spec.problems()).map(fault).collect()
}

/// Read first, so that a newer file is reported as newer and not as misspelt.
fn check_version(text: &Text) -> Result<(), InputError> {
    #[derive(Deserialize)]
    struct Header {
        version: Option<Spanned<String>>,
    }
    match text.yaml::<Header>()?.and_then(|header| header.version) {
        Some(version) if version.value != FORMAT_VERSION.to_string() => Err(text
            .error_in(version.referenced, &format!("this kreach reads version {FORMAT_VERSION} of the file"))
            .with_hint("upgrade kreach")),
        _ => Ok(()),
    }
}

/// A name becomes a context, an argument and part of a comma-separated list.
fn check_name(name: &str) -> Result<(), Problem> {
    if name.is_empty() || name.starts_with('-') || name.contains(|c: char| c == ',' || c.is_control()) {
        return Err(Problem::new("this name cannot be used", "leave out commas and any leading dash"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(yaml: &str) -> Result<Config, InputError> {
        Config::parse(&Text::from_bytes("kreach.yaml", yaml.as_bytes()).unwrap(), Path::new("/project"))
    }

    fn refusal(cluster: &str) -> String {
        let error = parse(&format!("clusters:\n  prod:\n    {cluster}\n")).err().unwrap();
        format!("{error} | {}", error.hint().unwrap_or_default())
    }

    #[test]
    fn mistakes_are_named_at_their_line() {
        for (cluster, expected) in [
            ("vai: []", "kreach.yaml:3: unknown name `vai` | did you mean `via`?"),
            ("via: [{shh: {host: a}}]", "did you mean `ssh`?"),
            ("via: [{ssh: {host: a, hostKey: b}}]", "did you mean `host-key`?"),
            ("via: [{ssh: {host: a, key: {flie: b}}}]", "did you mean `file`?"),
            ("via: [{ssh: {host: a, key: {file: b, env: c}}}]", "exactly one"),
            ("via: [{ssh: {host: a, port: 70000}}]", "not a port"),
            ("via: [{ssh: {host: a, host-key: nonsense}}]", "host-key"),
            ("via:\n      - proxy: http://p\n      - ssh: {user: ops}", "kreach.yaml:5: cluster `prod`: hop 2"),
            ("via: [{proxy: 'http://p'}, {command: [nc]}]", "can only come first"),
            ("via: [{command: []}]", "names no program"),
            ("via: [{proxy: 'ftp://p'}]", "unknown scheme"),
            ("destinations: [db.example]", "HOST:PORT"),
            ("env: {KUBECONFIG: x}", "kreach sets KUBECONFIG itself"),
            ("env: {VERSION: 1.10}", "in quotes"),
            ("route-timeout: 5m", "between 1s and 45s"),
            ("{eks: {name: a}, kubeconfig: {}}", "more than one"),
            ("kubeconfig: {path: a, from: {env: B}}", "`path` or `from`"),
            ("kubeconfig: {from: ~/.kube/prod}", "for a file, use `path`"),
        ] {
            let refusal = refusal(cluster);
            assert!(refusal.contains(expected), "{cluster}: {refusal}");
        }
    }

    #[test]
    fn values_keep_the_text_that_was_written() {
        let config = parse("clusters:\n  prod:\n    env: {A: 012345678901, B: no, C: 22, D: '1.10', E: 1_0}").unwrap();
        let env = config.entry(None).unwrap().spec.env;
        let values: Vec<_> = env.values().map(|value| value.literal().unwrap()).collect();
        assert_eq!(values, ["012345678901", "no", "22", "1.10", "1_0"]);
    }

    #[test]
    fn keys_left_empty_are_the_same_as_absent() {
        let config = parse("clusters:\n  prod:\n    kubeconfig:\n    via:\n    env:\n    destinations:\n").unwrap();
        assert!(config.entry(Some("prod")).unwrap().spec.via.is_empty());
    }

    #[test]
    fn a_newer_file_asks_for_an_upgrade() {
        assert_eq!(parse("version: 2\nnovelty: 1").err().unwrap().hint(), Some("upgrade kreach"));
        assert!(parse("version: 1\nclusters: {prod: {}}").is_ok());
    }
}
