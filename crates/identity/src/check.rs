//! Checks mappings with no cluster: all that a plan would refuse whatever the cluster holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kreach_aws_auth::flaws;
use kreach_input::InputError;
use serde::Serialize;

use super::{Flaw, Mapping, load_mappings};

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CheckedMappings {
    /// How many mappings were read.
    pub count: usize,
    pub findings: Vec<MappingFinding>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct MappingFinding {
    /// The mapping's name, with its file and line.
    pub mapping: String,
    #[serde(flatten)]
    pub flaw: Flaw,
}

/// Reads `paths` as [`load_mappings`] does, as one owner's whole set, and lints each mapping.
pub fn check_mappings(paths: &[PathBuf]) -> Result<CheckedMappings, InputError> {
    let mappings = load_mappings(paths)?;
    Ok(CheckedMappings { count: mappings.len(), findings: findings(&mappings) })
}

pub fn findings(mappings: &[Mapping]) -> Vec<MappingFinding> {
    let mut findings = Vec::new();
    let mut first_to_name = BTreeMap::new();
    for mapping in mappings {
        // These cannot fail: loading has already refused such mappings.
        let (Ok(principal), Ok(access)) = (mapping.spec.principal(), mapping.spec.access()) else { continue };
        let mut found = flaws::of(&principal.to_string(), &access);
        // An access entry gives such a mapping EKS's default username.
        found.retain(|flaw| flaw.code != "no-username" || access.policies.is_empty());
        found.extend(flaws::whole_role(&principal));
        match first_to_name.get(&principal.key()) {
            Some(first) => found.push(Flaw::error("conflict", format!("{first} maps {principal} too"), "keep one")),
            None => drop(first_to_name.insert(principal.key(), &mapping.name)),
        }
        findings.extend(found.into_iter().map(|flaw| MappingFinding { mapping: mapping.name.clone(), flaw }));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Access;
    use crate::mapping::MappingSpec;

    #[test]
    fn a_session_a_misspelt_group_and_a_second_mapping_are_found_offline() {
        let mapping = |arn: &str, group: &str| {
            let access = Access { username: "a".into(), groups: vec![group.into()], ..Access::default() };
            Mapping { spec: MappingSpec::granting(arn, &access), ..Mapping::default() }
        };
        let found = findings(&[
            mapping("arn:aws:iam::111122223333:role/ops", "system:masters"),
            mapping("arn:aws:sts::111122223333:assumed-role/ops/ana", "system:master"),
        ]);
        let codes: Vec<_> = found.iter().map(|finding| finding.flaw.code).collect();
        assert_eq!(codes, ["misspelt-group", "whole-role", "conflict"]);
    }
}
