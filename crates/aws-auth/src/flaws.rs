//! What is wrong with one grant, wherever it is written: in aws-auth, in an access entry or in a mapping. `lint`
//! reports these, and no plan may add one that is an error.

use kreach_input::nearest;
use serde::Serialize;

use super::access::{MASTERS, NODE_GROUPS, NODES};
use super::principal::Kind;
use super::{Access, Principal};

pub const PLACEHOLDERS: [&str; 5] = ["AccountID", "AccessKeyID", "SessionName", "SessionNameRaw", "EC2PrivateDNSName"];
/// EKS has many more, and the list grows, so only a misspelling of these can be told offline.
const GENERAL_POLICIES: [&str; 5] = [
    "AmazonEKSClusterAdminPolicy",
    "AmazonEKSAdminPolicy",
    "AmazonEKSAdminViewPolicy",
    "AmazonEKSEditPolicy",
    "AmazonEKSViewPolicy",
];
/// A name within this edit distance of a well-known one is reported as a typo.
const SLIP_DISTANCE: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Someone does not get the access that is written.
    Error,
    /// It works, but perhaps not everywhere or as meant.
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Flaw {
    pub severity: Severity,
    /// A stable name for this kind of flaw.
    pub code: &'static str,
    pub message: String,
    pub fix: String,
}

impl Flaw {
    pub fn error(code: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, message: message.into(), fix: fix.into() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl std::fmt::Display for Flaw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.message, self.fix)
    }
}

/// The flaws of giving `access` to `arn`, which need not be a valid ARN.
pub fn of(arn: &str, access: &Access) -> Vec<Flaw> {
    let mut flaws: Vec<_> = access.names().filter_map(odd_name).collect();
    flaws.extend(access.groups.iter().filter_map(|group| misspelt_group(group)));
    flaws.extend(access.policies.keys().filter_map(|policy| misspelt_policy(policy)));
    flaws.extend(incomplete(arn, access));
    flaws.extend(arn.parse().ok().and_then(|principal| never_an_instance(&principal, access)));
    flaws
}

/// For a mapping that names one session, as `aws sts get-caller-identity` prints it.
pub fn whole_role(principal: &Principal) -> Option<Flaw> {
    let session = principal.session.as_ref()?;
    let message =
        format!("a mapping cannot single out the session {session}: it applies to everyone who can assume the role");
    let fix = format!("write {principal} if you mean them all, or map a role that only this person can assume");
    Some(Flaw::error("whole-role", message, fix))
}

pub fn odd_name(name: &str) -> Option<Flaw> {
    if let Some(inner) = name.strip_prefix('<').and_then(|name| name.strip_suffix('>')) {
        let message = format!("the angle brackets are part of the name {name}");
        return Some(Flaw::error("brackets", message, format!("write {inner}")));
    }
    let mut placeholders = name.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
    if let Some(unknown) = placeholders.find(|placeholder| !PLACEHOLDERS.contains(placeholder)) {
        let fix = format!("write {{{{{}}}}}", nearest(unknown.trim(), PLACEHOLDERS).unwrap_or("SessionName"));
        return Some(Flaw::error("unknown-placeholder", format!("{{{{{unknown}}}}} is never filled in"), fix));
    }
    let lacks_a_brace = |placeholder: &&str| {
        name.contains(&format!("{{{placeholder}}}")) && !name.contains(&format!("{{{{{placeholder}}}}}"))
    };
    let meant = PLACEHOLDERS.into_iter().find(lacks_a_brace)?;
    let message = format!("{name} is never filled in: a placeholder has two braces on each side");
    Some(Flaw::error("unknown-placeholder", message, format!("write {{{{{meant}}}}}")))
}

/// Only Kubernetes makes groups with a `system:` prefix, so one that is nearly a known one has no rights.
fn misspelt_group(group: &str) -> Option<Flaw> {
    let known = || NODE_GROUPS.into_iter().chain([MASTERS]);
    if !group.contains(':') || group.starts_with('<') || known().any(|name| name == group) {
        return None;
    }
    let fix = match known().find(|name| group.split([',', ' ']).any(|word| word == *name)) {
        Some(name) => format!("write {name} as an item of its own"),
        None => format!("write {}", known().find(|name| is_slip_for(group, name))?),
    };
    Some(Flaw::error("misspelt-group", format!("Kubernetes has no group {group:?}"), fix))
}

fn misspelt_policy(policy: &str) -> Option<Flaw> {
    if GENERAL_POLICIES.contains(&policy) {
        return None;
    }
    let meant = GENERAL_POLICIES.into_iter().find(|name| is_slip_for(policy, name))?;
    Some(Flaw::error("misspelt-policy", format!("EKS has no access policy {policy}"), format!("write {meant}")))
}

fn is_slip_for(given: &str, known: &str) -> bool {
    given.len().abs_diff(known.len()) <= SLIP_DISTANCE
        && strsim::osa_distance(&given.to_lowercase(), &known.to_lowercase()) <= SLIP_DISTANCE
}

fn incomplete(arn: &str, access: &Access) -> Option<Flaw> {
    if access.username.is_empty() {
        let flaw = Flaw::error("no-username", format!("{arn} logs in with an empty username"), "add `username`");
        Some(Flaw { severity: Severity::Warning, ..flaw })
    } else if access.is_node() && !access.has_group(NODES) {
        let fix = format!("add the group {NODES}, or another username if the role is not for nodes");
        Some(Flaw::error("node-without-group", format!("nodes of {arn} get no rights"), fix))
    } else {
        None
    }
}

fn never_an_instance(principal: &Principal, access: &Access) -> Option<Flaw> {
    let is_for_people = principal.kind != Kind::Role || principal.name.starts_with("AWSReservedSSO_");
    (is_for_people && access.needs_instance()).then(|| {
        let message = format!("every login of {principal} is denied: {{{{EC2PrivateDNSName}}}} needs an EC2 instance");
        Flaw::error("not-an-instance", message, "use that placeholder only for the role of nodes")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(resource: &str, username: &str, group: &str) -> Vec<&'static str> {
        let access = Access { username: username.into(), groups: vec![group.into()], ..Access::default() };
        of(&format!("arn:aws:iam::111122223333:{resource}"), &access).iter().map(|flaw| flaw.code).collect()
    }

    #[test]
    fn slips_are_errors_and_their_neighbours_are_not() {
        const NODE: &str = "system:node:{{EC2PrivateDNSName}}";
        assert_eq!(codes("role/a", "system:node:{{EC2PrivateDNSname}}", NODES), ["unknown-placeholder"]);
        assert_eq!(codes("role/a", "system:node:{{EC2PrivateDNSName}", NODES), ["unknown-placeholder"]);
        assert_eq!(codes("role/a", NODE, "system:node"), ["misspelt-group", "node-without-group"]);
        assert_eq!(codes("user/a", NODE, NODES), ["not-an-instance"]);
        for group in ["system:master", "System:Masters", "system:masters ", "system:masters, ops"] {
            assert_eq!(codes("role/a", "a", group), ["misspelt-group"], "{group}");
        }
        for group in [MASTERS, "system:monitoring", "system-masters", "masters", "team:{{AccountID}}"] {
            assert!(codes("role/a", "a:{{SessionNameRaw}}", group).is_empty(), "{group}");
        }
    }
}
