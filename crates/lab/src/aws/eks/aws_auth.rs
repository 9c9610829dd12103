//! A cluster's real aws-auth, read by the rules of aws-iam-authenticator's `pkg/mapper/configmap` and `pkg/server`.
//!
//! The YAML is read by kubectl, which converts it with the same Go libraries as the authenticator.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Cluster, User};

/// What aws-auth said when it was read. A key that does not parse is empty.
#[derive(Default)]
pub struct AwsAuthLogins {
    roles: Vec<Value>,
    users: Vec<Value>,
    accounts: Vec<Value>,
}

/// Whoever signed a token.
pub(super) struct Signer<'a> {
    arn: &'a str,
    /// The role in place of its session.
    pub canonical: String,
    account: &'a str,
    session: &'a str,
}

impl<'a> Signer<'a> {
    pub(super) fn new(arn: &'a str) -> Option<Self> {
        let account = arn.split(':').nth(4)?;
        let Some((_, role_and_session)) = arn.split_once(":assumed-role/") else {
            return Some(Self { arn, canonical: arn.to_owned(), account, session: "" });
        };
        let (role, session) = role_and_session.split_once('/')?;
        Some(Self { arn, canonical: format!("arn:aws:iam::{account}:role/{role}"), account, session })
    }

    /// `None` if a name needs an EC2 instance, and the session is not one.
    pub(super) fn user(&self, username: &Value, groups: &Value) -> Option<User> {
        let groups = groups.as_array().into_iter().flatten().filter_map(Value::as_str);
        Some(User {
            name: self.fill(username.as_str().unwrap_or_default())?,
            groups: groups.map(|group| self.fill(group)).collect::<Option<_>>()?,
            arn: Some(self.arn.to_owned()),
        })
    }

    fn fill(&self, template: &str) -> Option<String> {
        if template.contains("{{EC2PrivateDNSName}}") && !self.session.starts_with("i-") {
            return None;
        }
        let filled = template
            .replace("{{EC2PrivateDNSName}}", "ip-10-0-0-1.internal")
            .replace("{{AccountID}}", self.account)
            .replace("{{SessionName}}", &self.session.replace('@', "-"))
            .replace("{{SessionNameRaw}}", self.session);
        Some(filled)
    }
}

impl AwsAuthLogins {
    pub fn read(cluster: &Cluster) -> Result<Self> {
        let found = cluster.kubectl("get configmap aws-auth -n kube-system --ignore-not-found --output json").ok()?;
        let config_map: Value = serde_json::from_str(&found).unwrap_or_default();
        let list = |key: &str| {
            let converted = config_map["data"][key].as_str().and_then(|text| yaml_as_go_reads_it(cluster, text).ok());
            converted.as_ref().and_then(Value::as_array).cloned().unwrap_or_default()
        };
        Ok(Self { roles: list("mapRoles"), users: list("mapUsers"), accounts: list("mapAccounts") })
    }

    /// `signer` is as GetCallerIdentity gives it.
    pub fn user(&self, signer: &str) -> Option<User> {
        let signer = Signer::new(signer)?;
        match self.entry(&signer) {
            Some(entry) => signer.user(&entry["username"], &entry["groups"]),
            None if self.accounts.contains(&json!(signer.account)) => signer.user(&json!(signer.canonical), &json!([])),
            None => None,
        }
    }

    pub(super) fn entry(&self, signer: &Signer<'_>) -> Option<&Value> {
        [(&self.roles, "rolearn"), (&self.users, "userarn")].into_iter().find_map(|(list, field)| {
            list.iter()
                .rfind(|item| item[field].as_str().is_some_and(|arn| arn.eq_ignore_ascii_case(&signer.canonical)))
        })
    }
}

/// Converts one YAML document to JSON with kubectl.
pub fn yaml_as_go_reads_it(cluster: &Cluster, text: &str) -> Result<Value> {
    // A list may stand under a key as it is, which keeps its own indentation what the parser sees.
    let indent = if text.starts_with('-') { "" } else { "  " };
    let indented: String = text.lines().map(|line| format!("{indent}{line}\n")).collect();
    let object = format!("apiVersion: lab/v1\nkind: Text\nmetadata: {{name: text}}\nvalue:\n{indented}");
    let converted = cluster.kubectl("label --local --filename - --output json read=yes").input(object).ok()?;
    Ok(serde_json::from_str::<Value>(&converted)?["value"].take())
}
