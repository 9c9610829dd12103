//! Works drafts into a kreach.yaml and the personal file beside it, either of which may exist already.

use std::path::Path;

use kreach_input::{InputError, Text};
use kreach_net::Failure;
use kreach_values::input_failure;
use serde_json::Value;

use super::draft::{Draft, free_name};
use super::render::render;
use crate::config::{ClusterSpec, Config, edit};

const PERSONAL_HEADER: &str = "# Your own changes to the team's file. Do not check this in.\nclusters:\n";

/// The two texts. One that is `None` does not exist, and need not.
pub struct Files {
    pub shared: Option<Text>,
    pub personal: Option<Text>,
}

impl Files {
    /// The name of the entry that stands for the same cluster as `draft`, if there is one.
    pub fn entry_for(&self, draft: &Draft) -> Result<Option<String>, InputError> {
        let Some(shared) = &self.shared else { return Ok(None) };
        let config = Config::parse(shared, Path::new(""))?;
        let drafted: Option<ClusterSpec> = serde_json::from_value(draft.keys().into()).ok();
        let is_same = |spec: &ClusterSpec| match (&draft.server, spec.server.as_ref().and_then(|url| url.literal())) {
            (Some(ours), Some(theirs)) => ours.eq_ignore_ascii_case(theirs.trim_end_matches('/')),
            _ => {
                let is_named_alike = drafted.as_ref().is_some_and(|it| it.source_label() == spec.source_label());
                is_named_alike && !spec.is_from_kubeconfig()
            }
        };
        Ok(config.entries().iter().find(|entry| is_same(&entry.spec)).map(|entry| entry.name.clone()))
    }

    /// Adds the drafts that are new, renaming any whose name is taken. Of the others, it adds only what is personal.
    pub fn add(&mut self, drafts: &mut [Draft]) -> Result<(), Failure> {
        let known = drafts.iter().map(|draft| self.entry_for(draft)).collect::<Result<Vec<_>, _>>();
        let known = known.map_err(input_failure)?;
        for (draft, known) in drafts.iter_mut().zip(known) {
            self.add_one(draft, known).map_err(input_failure)?;
        }
        if self.shared.is_none() {
            self.shared = Some(Text::from_bytes("kreach.yaml", render(drafts)?.as_bytes()).map_err(input_failure)?);
        }
        Ok(())
    }

    fn add_one(&mut self, draft: &mut Draft, known: Option<String>) -> Result<(), InputError> {
        let personal_keys = draft.take_personal_keys();
        if let Some(shared) = &mut self.shared {
            let file: Value = shared.yaml()?.unwrap_or_default();
            if let Some(name) = known {
                draft.name = name;
                if file["clusters"][&draft.name].get(draft.source.0).is_none() {
                    return Ok(());
                }
            } else {
                draft.name = free_name(&draft.name, |name| file["clusters"].get(name).is_some());
                let mut keys = draft.keys();
                keys.extend(file["defaults"].get("tls").is_none().then(|| ("tls".to_owned(), "local".into())));
                *shared = edit::set_keys(shared, &draft.name, &keys)?;
                Config::parse(shared, Path::new(""))?;
            }
        }
        if !personal_keys.is_empty() {
            let new = || Text::from_bytes("kreach.local.yaml", PERSONAL_HEADER.as_bytes());
            let personal = self.personal.take().map_or_else(new, Ok)?;
            let is_settled = edit::keys_of(&personal, &draft.name)?.is_some_and(|it| it.get(draft.source.0).is_some());
            let edited = if is_settled { personal } else { edit::set_keys(&personal, &draft.name, &personal_keys)? };
            self.personal = Some(edited);
        }
        Ok(())
    }
}
