//! Reads the entries of kreach.yaml past their faults. A YAML parser stops at the first, so the file is read again for
//! each, passing over the key that it was found under. Anchors under that key still work.

use std::collections::BTreeSet;
use std::fmt;

use kreach_input::{InputError, MAX_FAULTS, Text};
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::cluster::ClusterSpec;

type Entries = Vec<(Spanned<String>, ClusterSpec)>;

/// The faults of shape, and the entries without the keys that have them.
pub(super) fn read_entries(text: &Text) -> (Vec<InputError>, Entries) {
    let mut faults = Vec::new();
    let mut progress = Progress::default();
    while let Err(fault) = text.yaml_with(Reader(Level::File, &mut progress)) {
        // A syntax error belongs to the whole file, so skipping an entry would not get past it.
        let Some(at) = progress.at.take().filter(|at| progress.faulty.insert(*at)) else { break };
        faults.push(fault);
        progress.done = at.entry;
        if faults.len() == MAX_FAULTS {
            faults.push(InputError::new(format!("{} was not checked past {MAX_FAULTS} faults", text.name())));
            break;
        }
    }
    (faults, progress.entries)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    entry: usize,
    /// `None` for the entry as a whole.
    key: Option<usize>,
}

#[derive(Default)]
struct Progress {
    /// How many entries earlier readings have dealt with.
    done: usize,
    faulty: BTreeSet<Position>,
    at: Option<Position>,
    entries: Entries,
}

enum Level {
    File,
    Clusters,
    Entry(usize, Spanned<String>),
}

struct Reader<'a>(Level, &'a mut Progress);

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys and their values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(level, progress) = self;
        match level {
            Level::File => {
                while let Some(key) = map.next_key::<String>()? {
                    match &*key {
                        "clusters" => map.next_value_seed(Reader(Level::Clusters, progress))?,
                        _ => map.next_value::<IgnoredAny>().map(drop)?,
                    }
                }
            }
            Level::Clusters => {
                for entry in 0.. {
                    let Some(name) = map.next_key()? else { break };
                    let whole = Position { entry, key: None };
                    if entry < progress.done || progress.faulty.contains(&whole) {
                        map.next_value::<IgnoredAny>()?;
                    } else {
                        progress.at = Some(whole);
                        map.next_value_seed(Reader(Level::Entry(entry, name), progress))?;
                        progress.at = None;
                    }
                }
            }
            Level::Entry(entry, name) => {
                let keys = SoundKeys { map, entry, next: 0, progress };
                let spec = ClusterSpec::deserialize(MapAccessDeserializer::new(keys))?;
                progress.entries.push((name, spec));
            }
        }
        Ok(())
    }
}

/// An entry's keys, less those that are known to be faulty.
struct SoundKeys<'a, A> {
    map: A,
    entry: usize,
    next: usize,
    progress: &'a mut Progress,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for SoundKeys<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        loop {
            let at = Position { entry: self.entry, key: Some(self.next) };
            self.next += 1;
            self.progress.at = Some(at);
            if !self.progress.faulty.contains(&at) {
                return self.map.next_key_seed(seed);
            } else if self.map.next_entry::<IgnoredAny, IgnoredAny>()?.is_none() {
                return Ok(None);
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
