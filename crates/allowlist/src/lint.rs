//! Finds all that is wrong with an allowlist offline, where `file` and `check` stop at the first fault. Each part of the
//! object is read by itself.

use kreach_input::{InputError, Outline, Text};
use kreach_net::Failure;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::check::{CheckedTarget, SourceKind, check_name, check_port, check_source, check_source_count, check_target};
use super::ranges;
use super::schema::MAX_SOURCES;
use super::spec::{Allowlist, Source, Spec, TargetSpec};

const KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

#[derive(Default)]
pub struct Lint {
    pub errors: Vec<InputError>,
    pub warnings: Vec<InputError>,
}

/// Whether an object is an allowlist, or was meant for one.
pub fn resembles_allowlist(object: &Value) -> bool {
    let word = |key: &str| object[key].as_str().unwrap_or_default();
    word("kind").eq_ignore_ascii_case(&Allowlist::kind(&())) || word("apiVersion").starts_with(&*Allowlist::group(&()))
}

pub fn lint(text: &Text, object: &Value, outline: &Outline) -> Lint {
    let mut linter = Linter { text, lint: Lint::default() };
    linter.head(object, outline);
    linter.spec(&object["spec"], outline.at("spec"));
    linter.lint
}

struct Linter<'a> {
    text: &'a Text,
    lint: Lint,
}

impl Linter<'_> {
    fn head(&mut self, object: &Value, outline: &Outline) {
        let kind = Allowlist::kind(&());
        let version = Allowlist::api_version(&());
        if object["kind"] != *kind || object["apiVersion"] != *version {
            let failure = Failure::invalid("this is not quite an allowlist");
            self.error(outline, failure.with_hint(format!("write `apiVersion: {version}` and `kind: {kind}`")));
        }
        for key in object.as_object().into_iter().flat_map(|keys| keys.keys()).filter(|key| !KEYS.contains(&&***key)) {
            let failure = Failure::invalid(format!("unknown name `{key}`"));
            self.error(outline.at(key), failure.with_hint("if it belongs under `spec`, indent it"));
        }
        let place = outline.at("metadata");
        if let Some(metadata) = self.read::<ObjectMeta>(&object["metadata"], place) {
            self.require(place.at("name"), check_name(&metadata.name.unwrap_or_default()));
        }
    }

    fn spec(&mut self, spec: &Value, outline: &Outline) {
        let plain = spec.as_object().into_iter().flatten().filter(|(key, _)| *key != "target" && *key != "from");
        for (key, value) in plain {
            if let Some(part) = self.read::<Spec>(&json!({ "target": {}, "from": [], key: value }), outline.at(key)) {
                self.require(outline.at(key), check_port(part.port));
            }
        }
        let place = self.read::<TargetSpec>(&spec["target"], outline.at("target")).and_then(|target| {
            self.require(outline.at("target"), check_target(&target).map_err(|failure| failure.in_step("spec.target")))
        });
        let Some(sources) = self.read::<Vec<Value>>(&spec["from"], outline.at("from")) else { return };
        self.require(outline.at("from"), check_source_count(sources.len()));
        for (index, source) in sources.iter().enumerate().take(MAX_SOURCES) {
            self.source(source, place.as_ref(), &format!("spec.from[{index}]"), outline.at("from").at(index));
        }
    }

    fn source(&mut self, source: &Value, place: Option<&CheckedTarget>, step: &str, outline: &Outline) {
        let Some(source) = self.read::<Source>(source, outline) else { return };
        let mut warnings = Vec::new();
        let checked = check_source(&source, &mut warnings).and_then(|source| match (source.origin, place) {
            (SourceKind::Range(range), Some(CheckedTarget::Eks(..))) if ranges::is_private(&range) => {
                Err(Failure::invalid(format!("EKS takes no private range, such as {range}"))
                    .with_hint("list the public address that this range leaves through"))
            }
            (SourceKind::Range(range), Some(place)) if place.is_on_outscale() && range.addr().is_ipv6() => {
                Err(Failure::invalid(format!("Outscale takes no IPv6 range, such as {range}")).with_hint("use IPv4"))
            }
            _ => Ok(()),
        });
        self.require(outline, checked.map_err(|failure| failure.in_step(step)));
        self.lint.warnings.extend(warnings.iter().map(|warning| self.text.error_at(outline.line(), 1, warning)));
    }

    /// Goes through the YAML reader, which knows what a misspelt name was meant to be. Null reads as empty.
    fn read<T: DeserializeOwned + Default>(&mut self, part: &Value, outline: &Outline) -> Option<T> {
        let outcome = Text::from_bytes("", part.to_string().as_bytes()).and_then(|text| text.yaml::<T>());
        let failure =
            |error: InputError| Failure { hint: error.hint().map(Into::into), ..Failure::invalid(error.reason()) };
        self.require(outline, outcome.map(Option::unwrap_or_default).map_err(failure))
    }

    fn require<T>(&mut self, outline: &Outline, outcome: Result<T, Failure>) -> Option<T> {
        outcome.map_err(|failure| self.error(outline, failure)).ok()
    }

    fn error(&mut self, outline: &Outline, failure: Failure) {
        let error = self.text.error_at(outline.line(), 1, &failure.to_string());
        self.lint.errors.push(failure.hint.into_iter().fold(error, InputError::with_hint));
    }
}
