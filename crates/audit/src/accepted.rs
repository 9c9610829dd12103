//! The file that lists findings which a team has decided to live with.

use std::path::Path;

use jiff::civil::Date;
use kreach_input::{InputError, Text};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use wildmatch::WildMatch;

use crate::finding::Rule;
use crate::report::Report;

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    version: Spanned<u32>,
    accepted: Option<Vec<Acceptance>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Acceptance {
    /// A cluster's id, in which `*` stands for any text.
    cluster: String,
    finding: Rule,
    reason: Spanned<String>,
    /// The last day on which it counts.
    #[serde(default, deserialize_with = "filled_date")]
    until: Option<Date>,
}

/// One that is left empty, as by a variable that is not set, must not mean for ever.
fn filled_date<'de, D: Deserializer<'de>>(date: D) -> Result<Option<Date>, D::Error> {
    let text = String::deserialize(date)?;
    text.parse().map(Some).map_err(|_| D::Error::custom(format!("{text:?} is not a date such as 2030-06-30")))
}

impl Accepted {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let text = Text::read(path)?;
        let empty = || InputError::new(format!("{} is empty", text.name())).with_hint("start it with `version: 1`");
        let file: Self = text.yaml()?.ok_or_else(empty)?;
        if file.version.value != VERSION {
            let error = text.error_in(file.version.referenced, &format!("this kreach reads version {VERSION}"));
            return Err(error.with_hint("upgrade kreach"));
        }
        if let Some(Acceptance { reason, .. }) = file.entries().find(|entry| entry.reason.value.trim().is_empty()) {
            return Err(text.error_in(reason.referenced, "the reason is empty").with_hint("say why it is accepted"));
        }
        Ok(file)
    }

    /// Marks the findings that it accepts. Gives a warning for each entry that accepts nothing.
    pub fn mark(&self, report: &mut Report, today: Date) -> Vec<String> {
        let unused = |entry: &Acceptance| {
            let Acceptance { cluster, finding, .. } = entry;
            match entry.until {
                Some(until) if until < today => Some(format!("{finding} of {cluster} was accepted only until {until}")),
                _ if entry.mark(report) => None,
                _ => Some(format!(
                    "{finding} of {cluster} is accepted, but matches no finding; `cluster` takes the whole id"
                )),
            }
        };
        self.entries().filter_map(unused).collect()
    }

    fn entries(&self) -> impl Iterator<Item = &Acceptance> {
        self.accepted.iter().flatten()
    }
}

impl Acceptance {
    fn mark(&self, report: &mut Report) -> bool {
        let mut has_marked = false;
        for cluster in &mut report.clusters {
            // Azure's ids come in any case.
            let is_azure = cluster.id.starts_with('/');
            let pattern = if is_azure { WildMatch::new_case_insensitive } else { WildMatch::new };
            let is_meant = pattern(self.cluster.trim()).matches(&cluster.id);
            for finding in cluster.findings.iter_mut().filter(|finding| is_meant && finding.rule == self.finding) {
                finding.accepted.get_or_insert_with(|| self.reason.value.trim().to_owned());
                has_marked = true;
            }
        }
        has_marked
    }
}
