//! kreach.yaml: finding it, reading it, and checking all that can be checked without a network.

mod alone;
mod cluster;
mod destination;
pub mod edit;
mod faults;
pub(crate) mod flow;
mod locate;
mod outline;
mod personal;
mod routes;
mod schema;
mod shared;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use cluster::EXPORTED_VARIABLES;
pub(crate) use cluster::remove_unset;
pub use cluster::{ClusterSpec, DEFAULT_ROUTE_TIMEOUT, RouteTimeout, TlsMode};
pub(crate) use destination::Destination;
use kreach_input::{InputError, Text, nearest};
use kreach_values::Value;
use kreach_values::spec::{Problem, nullable};
pub use locate::{FILE_NAME, locate, locate_or_users};
pub use personal::{personal_file, personal_path};
pub use schema::json_schema;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::{Location, Spanned};
use shared::Shared;
use wildmatch::WildMatch;

use crate::hops::HopSpec;

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, bound(deserialize = "Cluster: Deserialize<'de>"))]
#[schemars(title = "kreach.yaml", bound = "")]
struct File<Cluster = ClusterSpec> {
    /// The version of this format, which is 1. A file of a later version is refused.
    #[serde(default, rename = "version")]
    #[schemars(with = "Option<u32>", range(min = 1, max = FORMAT_VERSION))]
    _version: Option<Value>,
    /// Keys for every entry. An entry's own key replaces the default whole.
    #[serde(default, rename = "defaults")]
    #[schemars(with = "Option<ClusterSpec>")]
    _defaults: Option<IgnoredAny>,
    /// Lists of hops, by name, for `via` to refer to.
    #[serde(default, rename = "routes")]
    #[schemars(with = "Option<BTreeMap<String, Vec<HopSpec>>>")]
    _routes: Option<IgnoredAny>,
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
    /// With the [personal file](personal_file) laid over it, if there is one.
    pub fn load(path: &Path) -> Result<Self, InputError> {
        Self::parse_as(&Text::read(path)?, path)
    }

    /// As [`Config::load`] would read `text` if it were at `path`.
    pub fn parse_as(text: &Text, path: &Path) -> Result<Self, InputError> {
        let absolute = std::path::absolute(path).map_err(|error| InputError::new(error.to_string()))?;
        let root = absolute.parent().unwrap_or(&absolute);
        tracing::debug!("reading {}", absolute.display());
        let shared = Self::parse(text, root)?;
        let Some(personal) = personal_file(path) else { return Ok(shared) };
        tracing::debug!("laying {} over it", personal.display());
        let whole = personal::lay_over(text, &personal)?;
        // The shared file is sound by itself, and the lines of the whole are not those that anyone wrote.
        let entries = Self::parse(&whole, root).map_err(|fault| fault.without_line(whole.name()))?.entries;
        Ok(Self { entries, ..shared })
    }

    /// One entry of such a file, even if another is at fault.
    pub fn parse_entry(text: &Text, path: &Path, name: &str) -> Result<Entry, InputError> {
        let fault = match Self::parse_as(text, path) {
            Ok(config) => return config.entry(Some(name)),
            Err(fault) => fault,
        };
        let alone = || {
            let whole = personal_file(path).map(|personal| personal::lay_over(text, &personal)).transpose().ok()?;
            let alone = alone::without_other_entries(whole.as_ref().unwrap_or(text), name)?;
            Self::parse(&alone, std::path::absolute(path).ok()?.parent()?).ok()?.entry(Some(name)).ok()
        };
        alone().ok_or(fault)
    }

    pub fn parse(text: &Text, root: &Path) -> Result<Self, InputError> {
        check_version(text)?;
        let clusters = text.yaml::<File>()?.map(|file| file.clusters).unwrap_or_default();
        if clusters.is_empty() {
            return Err(
                InputError::new(format!("{} lists no cluster", text.name())).with_hint("add one under `clusters:`")
            );
        }
        let shared = Shared::read(text)?;
        let mut entries = Vec::new();
        for (name, mut spec) in clusters {
            if let Some(fault) = entry_faults(text, &shared, &name, &mut spec.value, spec.referenced).into_iter().next()
            {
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
        match Shared::read(text) {
            Ok(shared) => faults.extend(
                entries
                    .into_iter()
                    .flat_map(|(name, mut spec)| entry_faults(text, &shared, &name.value, &mut spec, name.referenced)),
            ),
            Err(fault) if faults.iter().any(|known| known.reason() == fault.reason()) => {}
            Err(fault) => faults.push(fault),
        }
        for fault in [Some(first), text.yaml::<File<IgnoredAny>>().err()].into_iter().flatten() {
            if faults.iter().all(|known| known.reason() != fault.reason()) {
                faults.push(fault);
            }
        }
        faults.sort_by_key(InputError::line);
        faults
    }

    /// In the order of their names.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The cluster of this name, or else those that it matches as a pattern with `*` and `?`. Never none.
    pub fn matching(&self, pattern: &str) -> Result<Vec<Entry>, InputError> {
        if !is_pattern(pattern) || self.entries.iter().any(|entry| entry.name == pattern) {
            return Ok(vec![self.entry(Some(pattern))?]);
        }
        let matcher = WildMatch::new(pattern);
        let found: Vec<_> = self.entries.iter().filter(|entry| matcher.matches(&entry.name)).cloned().collect();
        if found.is_empty() {
            return Err(InputError::new(format!("no cluster of {} matches `{pattern}`", self.name))
                .with_hint("`kreach list` shows them"));
        }
        Ok(found)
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

pub fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Completes an entry, and gives what its shape alone does not show.
fn entry_faults(text: &Text, shared: &Shared, name: &str, spec: &mut ClusterSpec, entry: Location) -> Vec<InputError> {
    let fault = |Problem { message, hint, place }| {
        text.error_in(place.unwrap_or(entry), &format!("cluster `{name}`: {message}")).with_hint(hint)
    };
    let problems = shared.complete(name, spec).map_or_else(|problem| vec![problem], |()| spec.problems());
    check_name(name).err().into_iter().chain(problems).map(fault).collect()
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
            ("via: {ssh: {host: a}}", "put `- ` before each hop"),
            ("via:\n      - ssh:\n        host: a", "indent"),
            ("via: [{lease: {}}]", "does not know what to open"),
            ("via: office", "there is no route `office`"),
            ("login: [get-token]", "`login` needs `server`"),
            ("forwards: {db-1: 'a:1'}", "cannot be part of a variable's name"),
            ("forwards: {DB: main.db}", "forward `DB`"),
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
    fn an_entry_means_the_same_through_defaults_routes_and_short_forms() {
        let config = parse(
            "defaults: {tls: local, lazy: true, via: office, kubeconfig: team}
routes:
  proxy: [{proxy: 'http://p'}]
  office: [{route: proxy}, {ssh: 'ops@a:22'}]
clusters:
  a: {}
  a-in-full:
    tls: local
    lazy: true
    kubeconfig: {path: team}
    via: [{proxy: 'http://p'}, {ssh: {user: ops, host: a, port: 22}}]
  b: {via: [], lazy: false, tls: end-to-end, eks: {name: b}}
",
        );
        let config = config.unwrap();
        let digest = |config: &Config, name| config.entry(Some(name)).unwrap().spec.digest();
        assert_eq!(digest(&config, "a"), digest(&config, "a-in-full"));
        assert_eq!(digest(&config, "b"), digest(&parse("clusters: {b: {eks: {name: b}}}").unwrap(), "b"));
        assert_eq!(config.matching("a*").unwrap().len(), 2);
        assert!(config.matching("c*").is_err());
    }

    #[test]
    fn routes_that_name_each_other_are_refused() {
        let error = parse("routes: {a: [{route: b}, {route: b}], b: a}\nclusters: {prod: {via: a}}").err().unwrap();
        assert!(error.hint().unwrap().contains("names itself"), "{error}");
    }

    #[test]
    fn a_whole_fleet_can_share_one_alias() {
        let entries: String = (1..500).map(|n| format!("  c{n}: {{via: *via}}\n")).collect();
        let config = parse(&format!("clusters:\n  c0: {{via: &via [{{ssh: {{host: a}}}}]}}\n{entries}")).unwrap();
        assert_eq!(config.entries().len(), 500);
    }

    #[test]
    fn a_newer_file_asks_for_an_upgrade() {
        assert_eq!(parse("version: 2\nnovelty: 1").err().unwrap().hint(), Some("upgrade kreach"));
        assert!(parse("version: 1\nclusters: {prod: {}}").is_ok());
    }
}
