//! What a caller becomes, and why: an access entry first, then aws-auth's roles, users and accounts.

use std::fmt;

use kreach_aws_auth::principal::Kind;
use serde::Serialize;

use super::{Access, Observed, Place, Principal};

#[derive(Debug, Serialize)]
pub struct Login {
    #[serde(flatten)]
    pub access: Access,
    pub source: Source,
    /// Entries that the authenticator may pick instead, at random.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Place>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    AccessEntry(String),
    AwsAuth(Place),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AccessEntry(arn) => write!(f, "the access entry of {arn}"),
            Self::AwsAuth(place) => write!(f, "{place}"),
        }
    }
}

impl Login {
    /// Whether `caller` is denied all the same: the entry needs an EC2 instance, and the session names none.
    pub fn lacks_instance(&self, caller: &Principal) -> bool {
        let is_instance = |session: &str| {
            let is_word = |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            session.strip_prefix("i-").is_some_and(|id| [8, 17].contains(&id.len()) && is_word(id))
        };
        self.access.needs_instance()
            && caller.session.as_deref().map_or(caller.kind != Kind::Role, |session| !is_instance(session))
    }
}

impl Observed {
    /// `None` if the caller is not mapped.
    pub fn who(&self, caller: &Principal) -> Option<Login> {
        let filled = |access: &Access| Access {
            username: caller.fill(&access.username),
            groups: access.groups.iter().map(|group| caller.fill(group)).collect(),
            policies: access.policies.clone(),
        };
        if let Some(entry) = self.entry(&caller.key()) {
            let source = Source::AccessEntry(entry.principal_arn.clone());
            return Some(Login { access: filled(&entry.access), source, rivals: Vec::new() });
        }
        let mut rivals = self.aws_auth.winners().remove(&caller.key()).unwrap_or_default();
        let (access, place) = match rivals.pop() {
            Some(entry) => (filled(&entry.access), &entry.place),
            None => {
                let (_, place) = self.aws_auth.accounts().iter().find(|(id, _)| *id == caller.account)?;
                (Access { username: caller.to_string(), ..Access::default() }, place)
            }
        };
        let rivals = rivals.iter().map(|rival| rival.place.clone()).collect();
        Some(Login { access, source: Source::AwsAuth(place.clone()), rivals })
    }

    /// Entries that look meant for an unmapped caller, but never match it.
    pub fn near_misses(&self, caller: &Principal) -> Vec<super::Finding> {
        let is_meant = |arn: &str| arn.trim().parse().is_ok_and(|meant: Principal| meant.key() == caller.key());
        let places: Vec<_> =
            self.aws_auth.entries().filter(|entry| is_meant(&entry.arn)).map(|entry| &entry.place).collect();
        let mut findings = self.aws_auth.lint();
        findings.retain(|finding| places.contains(&&finding.place) || finding.may_hide_anyone());
        findings
    }
}
