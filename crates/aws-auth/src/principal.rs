//! IAM principals, and the one spelling of each that aws-iam-authenticator compares (its `pkg/arn`).

use std::fmt;
use std::str::FromStr;

const PARTITIONS: [&str; 8] =
    ["aws", "aws-cn", "aws-us-gov", "aws-iso", "aws-iso-b", "aws-iso-e", "aws-iso-f", "aws-eusc"];
const MAX_NAME: usize = 64;
const MAX_PATH: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Role,
    User,
    Root,
    Federated,
}

/// A role, a session of one, a user or an account's root. It prints in its canonical form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal {
    pub partition: String,
    pub account: String,
    pub kind: Kind,
    /// Empty, or ending in a slash.
    pub path: String,
    pub name: String,
    pub session: Option<String>,
}

/// A canonical ARN as it is compared: without regard to case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Key(String);

impl Key {
    pub fn of(arn: &str) -> Self {
        Self(arn.to_lowercase())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Principal {
    pub fn key(&self) -> Key {
        Key::of(&self.to_string())
    }

    /// The ARN as IAM has it, if the path that was given is right.
    pub fn with_path(&self) -> String {
        self.spelled(&self.path)
    }

    fn spelled(&self, path: &str) -> String {
        let Self { partition, account, name, .. } = self;
        match self.kind {
            Kind::Role => format!("arn:{partition}:iam::{account}:role/{path}{name}"),
            Kind::User => format!("arn:{partition}:iam::{account}:user/{path}{name}"),
            Kind::Root => format!("arn:{partition}:iam::{account}:root"),
            Kind::Federated => format!("arn:{partition}:sts::{account}:federated-user/{name}"),
        }
    }

    /// Fills the placeholders that an ARN determines, and leaves the others.
    pub fn fill(&self, template: &str) -> String {
        let text = template.replace("{{AccountID}}", &self.account);
        // Only a role has sessions; the authenticator gives everyone else an empty name.
        match self.session.as_deref().or((self.kind != Kind::Role).then_some("")) {
            Some(name) => text.replace("{{SessionName}}", &name.replace('@', "-")).replace("{{SessionNameRaw}}", name),
            None => text,
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // STS leaves a role's path out of its sessions' ARNs, but not a user's.
        f.write_str(&self.spelled(if self.kind == Kind::Role { "" } else { &self.path }))
    }
}

impl FromStr for Principal {
    type Err = String;

    fn from_str(arn: &str) -> Result<Self, String> {
        parse(arn).map_err(|why| format!("{:?} is not an IAM principal: {why}", &arn[..arn.floor_char_boundary(200)]))
    }
}

fn parse(arn: &str) -> Result<Principal, &'static str> {
    const SHAPE: &str = "one looks like arn:aws:iam::123456789012:role/NAME";
    if !arn.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("it holds a space or a character that is not ASCII");
    }
    let [prefix, partition, service, region, account, resource] = arn.splitn(6, ':').collect::<Vec<_>>()[..] else {
        return Err(SHAPE);
    };
    let (kind, rest) = resource.split_once('/').unwrap_or((resource, ""));
    let (kind, rest, session) = match (&*service.to_lowercase(), &*kind.to_lowercase(), rest.rsplit_once('/')) {
        _ if !prefix.eq_ignore_ascii_case("arn") => return Err(SHAPE),
        ("iam", "role", _) => (Kind::Role, rest, None),
        ("iam", "user", _) => (Kind::User, rest, None),
        ("iam", "root", _) if !resource.contains('/') => (Kind::Root, "root", None),
        ("sts", "assumed-role", Some((role, session))) => (Kind::Role, role, Some(session.to_owned())),
        ("sts", "assumed-role", None) => (Kind::Role, rest, None),
        ("sts", "federated-user", None) => (Kind::Federated, rest, None),
        ("iam", "group", _) => return Err("groups cannot log in; map a role that its members assume"),
        ("iam", "instance-profile", _) => return Err("name the role inside the instance profile"),
        _ => return Err(SHAPE),
    };
    let (path, name) = rest.split_at(rest.rfind('/').map_or(0, |slash| slash + 1));
    let partition = partition.to_lowercase();
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_+=,.@-".contains(&byte);
    if !PARTITIONS.contains(&&*partition) {
        Err("its partition is unknown")
    } else if !region.is_empty() {
        Err("IAM ARNs have no region")
    } else if account.len() != 12 || !account.bytes().all(|byte| byte.is_ascii_digit()) {
        Err("an account id has 12 digits")
    } else if name.contains('*') {
        Err("wildcards never match")
    } else if name.is_empty() || name.len() > MAX_NAME || path.len() > MAX_PATH || !name.bytes().all(in_name) {
        Err("a name has 1 to 64 letters, digits and `_+=,.@-`")
    } else {
        Ok(Principal { partition, account: account.into(), kind, path: path.into(), name: name.into(), session })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_form_that_matches() {
        for (given, canonical) in [
            ("arn:aws:iam::111122223333:role/ci/linux/Builder", "arn:aws:iam::111122223333:role/Builder"),
            ("arn:aws-cn:sts::111122223333:assumed-role/ops/a@b", "arn:aws-cn:iam::111122223333:role/ops"),
            ("ARN:AWS:IAM::111122223333:USER/staff/mira", "arn:aws:iam::111122223333:user/staff/mira"),
            ("arn:aws:iam::111122223333:root", "arn:aws:iam::111122223333:root"),
            ("arn:aws:sts::111122223333:federated-user/bo", "arn:aws:sts::111122223333:federated-user/bo"),
        ] {
            assert_eq!(given.parse::<Principal>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn what_can_never_log_in_is_refused_with_the_reason() {
        for (given, reason) in [
            ("arn:aws:iam::111122223333:role/ops ", "space"),
            ("arn:aws:iam::111122223333:role/ops-*", "wildcards"),
            ("arn:aws:iam::11112222333:role/ops", "12 digits"),
            ("arn:aws:iam:eu-west-1:111122223333:role/ops", "no region"),
            ("arn:aws:iam::111122223333:group/ops", "groups cannot"),
            ("arn:aws:iam::111122223333:role/", "1 to 64"),
            ("ops", "looks like"),
        ] {
            assert!(given.parse::<Principal>().unwrap_err().contains(reason), "{given}");
        }
    }

    #[test]
    fn templates_are_filled_as_far_as_the_arn_allows() {
        let template = "{{AccountID}}:{{SessionName}}:{{SessionNameRaw}}:{{Other}}";
        let fill = |arn: &str| arn.parse::<Principal>().unwrap().fill(template);
        assert_eq!(fill("arn:aws:sts::111122223333:assumed-role/ops/a@b"), "111122223333:a-b:a@b:{{Other}}");
        assert_eq!(fill("arn:aws:iam::111122223333:role/ops"), template.replace("{{AccountID}}", "111122223333"));
    }
}
