//! Manifests for the access that is in effect. Applying them changes nothing but who owns the entries.

use std::collections::BTreeSet;

use kreach_aws_auth::principal::Kind;
use kreach_net::Failure;
use serde_json::{Value, json};

use super::mapping::{IAMIdentityMapping, MappingSpec};
use super::{Access, Backend, Observed, Principal, entries};

#[derive(Debug, Default)]
pub struct Import {
    pub manifests: Vec<Value>,
    /// What has no manifest, and why.
    pub left_out: Vec<String>,
    names: BTreeSet<String>,
}

impl Observed {
    pub fn import(&self, backend: Option<Backend>) -> Result<Import, Failure> {
        let mut import = Import::default();
        if self.backend(backend)? == Backend::AccessEntries {
            for (_, entry) in self.entries() {
                match entries::refuse_service_linked(&entry.principal_arn) {
                    Ok(()) => import.add(&entry.principal, &entry.principal_arn, &entry.access),
                    Err(_) => import.left_out.push(format!("{}: AWS manages it", entry.principal_arn)),
                }
            }
            import.left_out.extend(self.dead_entries().map(ToString::to_string));
            return Ok(import);
        }
        self.require_readable()?;
        for (principal, entry) in self.aws_auth.live() {
            import.add(&principal, &principal.to_string(), &entry.access);
        }
        import.left_out.extend(self.aws_auth.void().map(|finding| format!("{}: {}", finding.place, finding.message)));
        let accounts = self.aws_auth.accounts().iter();
        import
            .left_out
            .extend(accounts.map(|(id, place)| format!("{place}: a mapping cannot name the whole account {id}")));
        Ok(import)
    }
}

impl Import {
    fn add(&mut self, principal: &Principal, arn: &str, access: &Access) {
        let spec = MappingSpec::granting(arn, access);
        if let Err(why) = spec.access() {
            return self.left_out.push(format!("{principal}: {why}"));
        }
        let kind = if principal.kind == Kind::Role { "role" } else { "user" };
        let name = principal.name.to_lowercase();
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let stem = std::iter::once(kind).chain(words).collect::<Vec<_>>().join("-");
        let mut name = stem.clone();
        for number in 2.. {
            if self.names.insert(name.clone()) {
                break;
            }
            name = format!("{stem}-{number}");
        }
        self.manifests.push(json!(IAMIdentityMapping::new(&name, spec)));
    }
}
