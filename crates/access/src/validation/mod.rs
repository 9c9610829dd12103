//! Checks the mappings and allowlists in files of manifests, with no cluster and no cloud, and reports every fault.

mod kubectl;

use std::collections::{BTreeMap, BTreeSet};

use kreach_input::{InputError, Outline, Text};
use serde::Serialize;
use serde_json::Value;

use crate::allowlist::{self, resembles_allowlist};
use crate::identity::{Mapping, MappingFinding, Severity, mapping_findings, read_mappings};

/// The code of a principal that is mapped twice.
const CONFLICT: &str = "conflict";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    pub severity: Severity,
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
    pub hint: Option<String>,
}

impl Finding {
    pub fn new(severity: Severity, file: &str, fault: &InputError) -> Self {
        let hint = fault.hint().map(str::to_owned);
        Self { severity, file: file.to_owned(), line: fault.line(), message: fault.reason().to_owned(), hint }
    }
}

/// Files are added in sets. Those of one set are taken to be for one cluster, where nothing may be defined twice.
#[derive(Default)]
pub struct Validation {
    findings: Vec<Finding>,
    /// Those of every set, and the file of each by its name.
    mappings: Vec<Mapping>,
    files: BTreeMap<String, String>,
    sets: BTreeMap<String, FileSet>,
}

#[derive(Default)]
struct FileSet {
    mappings: Vec<Mapping>,
    /// The place of each allowlist, by its name.
    allowlists: BTreeMap<String, String>,
    /// The same for mappings.
    mapping_names: BTreeMap<String, String>,
    /// Why other files in it would keep the set from being read as a folder of mappings.
    obstacles: Vec<Finding>,
}

impl Validation {
    /// Checks one file. Says whether it holds a mapping, an allowlist or a fault.
    pub fn add(&mut self, set: &str, text: &Text) -> bool {
        let before = self.findings.len();
        let parse = |text: &Text| Ok((text.clone(), text.yaml_documents::<Value>()?, text.yaml_documents()?));
        let (faults, rest) = text.read_past_faults(parse);
        self.report(Severity::Error, text, &faults);
        let Some((text, documents, outlines)) = rest else { return true };
        let mut objects = Vec::new();
        documents.iter().zip(&outlines).for_each(|(document, outline)| unwrap_lists(document, outline, &mut objects));

        let allowlists: Vec<_> = objects.iter().filter(|(object, _)| resembles_allowlist(object)).collect();
        for (object, outline) in &allowlists {
            self.add_allowlist(set, &text, object, outline);
        }
        if !allowlists.is_empty() && self.findings[before..].iter().all(|found| found.severity != Severity::Error) {
            // Finally run the reader that `kreach allowlist` uses, in case it refuses something that the lint passed.
            let name = allowlists[0].0["metadata"]["name"].as_str();
            self.report(Severity::Error, &text, allowlist::read(&text, name).err().as_slice());
        }

        let has_mappings = objects.iter().any(|(object, _)| resembles_mapping(object));
        if has_mappings {
            self.add_mappings(set, &text);
        } else if let Some(fault) = read_mappings(&text).err().filter(|_| faults.is_empty()) {
            let fault = fault.with_hint("`kreach identity` would refuse this folder; move the file, or mend it");
            let obstacle = Finding::new(Severity::Warning, text.name(), &fault);
            self.sets.entry(set.to_owned()).or_default().obstacles.push(obstacle);
        }
        for (object, outline) in objects.iter().filter(|(object, _)| resembles_mapping(object)) {
            self.add_mapping_name(set, &text, object, outline);
        }
        self.add_faults_for_kubectl(&text, &objects, &outlines, before);
        has_mappings || !allowlists.is_empty() || self.findings.len() > before
    }

    pub fn finish(mut self) -> Vec<Finding> {
        let mut conflicts = Vec::new();
        for set in std::mem::take(&mut self.sets).into_values().filter(|set| !set.mappings.is_empty()) {
            for found in mapping_findings(&set.mappings) {
                conflicts.extend((found.flaw.code == CONFLICT).then(|| found.mapping.clone()));
                self.findings.push(self.located(found));
            }
            self.findings.extend(set.obstacles);
        }
        for mut found in mapping_findings(&self.mappings) {
            if found.flaw.code == CONFLICT && !conflicts.contains(&found.mapping) {
                found.flaw.severity = Severity::Warning;
                found.flaw.fix = "keep one, unless they are for different clusters".to_owned();
                self.findings.push(self.located(found));
            }
        }
        self.findings
    }

    fn add_allowlist(&mut self, set: &str, text: &Text, object: &Value, outline: &Outline) {
        let mut lint = allowlist::lint(text, object, outline);
        if let Some(name) = object["metadata"]["name"].as_str() {
            let place = format!("{}:{}", text.name(), outline.line());
            let names = &mut self.sets.entry(set.to_owned()).or_default().allowlists;
            if let Some(first) = names.insert(name.to_owned(), place) {
                let error = text.error_at(outline.line(), 1, &format!("{first} has an allowlist called `{name}` too"));
                lint.errors.push(error.with_hint("the name marks an allowlist's rules, so give each its own"));
            }
        }
        self.report(Severity::Error, text, &lint.errors);
        self.report(Severity::Warning, text, &lint.warnings);
    }

    fn add_mappings(&mut self, set: &str, text: &Text) {
        let (faults, mappings) = text.read_past_faults(read_mappings);
        self.report(Severity::Error, text, &faults);
        for mapping in mappings.flatten().into_iter().flatten() {
            self.files.insert(mapping.name.clone(), text.name().to_owned());
            self.sets.entry(set.to_owned()).or_default().mappings.push(mapping.clone());
            self.mappings.push(mapping);
        }
    }

    /// In a cluster the second object of one name replaces the first, whose principal then loses its entry.
    fn add_mapping_name(&mut self, set: &str, text: &Text, object: &Value, outline: &Outline) {
        let Some(name) = object["metadata"]["name"].as_str() else { return };
        let line = outline.at("metadata").at("name").line();
        let names = &mut self.sets.entry(set.to_owned()).or_default().mapping_names;
        if let Some(first) = names.insert(name.to_owned(), format!("{}:{line}", text.name())) {
            let error = text.error_at(line, 1, &format!("{first} has a mapping called `{name}` too"));
            self.report(
                Severity::Error,
                text,
                &[error.with_hint("kubectl keeps only the last; give each its own name")],
            );
        }
    }

    /// Passes over the lines that have an error among the findings from the index `first` on.
    fn add_faults_for_kubectl(
        &mut self,
        text: &Text,
        objects: &[(&Value, &Outline)],
        outlines: &[Outline],
        first: usize,
    ) {
        let documents = text.yaml_1_1_documents::<Value>().unwrap_or_default();
        let mut theirs = Vec::new();
        documents.iter().zip(outlines).for_each(|(document, outline)| unwrap_lists(document, outline, &mut theirs));
        let errors = self.findings[first..].iter().filter(|found| found.severity == Severity::Error);
        let faulty_lines: BTreeSet<_> = errors.map(|found| found.line).collect();
        for (index, (object, outline)) in objects.iter().enumerate() {
            if resembles_mapping(object) || resembles_allowlist(object) {
                let as_kubectl_reads = theirs.get(index).map_or(*object, |(object, _)| *object);
                let mut faults = kubectl::faults(text, object, as_kubectl_reads, outline);
                faults.retain(|fault| !faulty_lines.contains(&fault.line()));
                self.report(Severity::Error, text, &faults);
            }
        }
    }

    fn report(&mut self, severity: Severity, text: &Text, faults: &[InputError]) {
        self.findings.extend(faults.iter().map(|fault| Finding::new(severity, text.name(), fault)));
    }

    /// A mapping's name ends with its place, as in `ops (mappings.yaml:12)`.
    fn located(&self, MappingFinding { mapping, flaw, .. }: MappingFinding) -> Finding {
        Finding {
            severity: flaw.severity,
            file: self.files.get(&mapping).cloned().unwrap_or_default(),
            line: mapping.trim_end_matches(')').rsplit(':').next().and_then(|line| line.parse().ok()),
            message: flaw.message,
            hint: Some(flaw.fix),
        }
    }
}

/// A List with no items stays, as it is how a file says "no mappings".
fn unwrap_lists<'a>(document: &'a Value, outline: &'a Outline, objects: &mut Vec<(&'a Value, &'a Outline)>) {
    let Some(items) = document["items"].as_array().filter(|items| !items.is_empty()) else {
        return objects.push((document, outline));
    };
    for (index, item) in items.iter().enumerate() {
        unwrap_lists(item, outline.at("items").at(index), objects);
    }
}

fn resembles_mapping(object: &Value) -> bool {
    let word = |key: &str| object[key].as_str().unwrap_or_default().to_ascii_lowercase();
    word("kind").starts_with("iamidentitymapping")
        || word("kind") == "list"
        || word("apiVersion").starts_with("iamauthenticator.")
}
