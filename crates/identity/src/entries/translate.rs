//! Translates an aws-auth entry into an access entry, or says why EKS would refuse it. The rules are those of "Create
//! access entries" in the EKS user guide.

use kreach_aws_auth::access::{ADMIN_POLICY, MASTERS, NODES};
use kreach_aws_auth::principal::Kind;

use crate::{Access, Principal};

pub(super) const STANDARD: &str = "STANDARD";
const RESERVED_PREFIXES: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];

/// Each node type with its username and its one further group; of two that fit, the first gives less.
const NODE_TYPES: [(&str, &str, Option<&str>); 4] = [
    ("EC2_LINUX", "system:node:{{EC2PrivateDNSName}}", None),
    ("EC2_WINDOWS", "system:node:{{EC2PrivateDNSName}}", Some("eks:kube-proxy-windows")),
    ("HYBRID_LINUX", "system:node:{{SessionName}}", None),
    ("FARGATE_LINUX", "system:node:{{SessionName}}", Some("system:node-proxier")),
];

pub(super) fn node_access(kind: &str) -> Option<Access> {
    let (_, username, extra) = NODE_TYPES.into_iter().find(|(name, ..)| *name == kind)?;
    let groups = ["system:bootstrappers", NODES].into_iter().chain(extra).map(str::to_owned).collect();
    Some(Access { username: username.to_owned(), groups, ..Access::default() })
}

/// The type of entry that gives `access`.
pub(crate) fn kind_of(access: &Access) -> &'static str {
    let fits = |kind: &&str| access.has_group(NODES) && node_access(kind).is_some_and(|node| node.covers(access));
    NODE_TYPES.into_iter().map(|(kind, ..)| kind).find(fits).unwrap_or(STANDARD)
}

/// The access of an entry that keeps every right of `access`. `account` is the cluster's.
pub(crate) fn translate(principal: &Principal, access: &Access, account: &str) -> Result<Access, String> {
    if principal.kind == Kind::Federated {
        return Err("a federated user cannot have an access entry".to_owned());
    }
    if access.is_node() {
        let node =
            node_access(kind_of(access)).ok_or("no node type of access entry has this username and these groups")?;
        let is_own_role = principal.kind == Kind::Role && principal.account == account;
        return if is_own_role {
            Ok(node)
        } else {
            Err("a node's entry needs a role in the cluster's account".to_owned())
        };
    }
    let mut entry = access.clone();
    entry.groups.retain(|group| !group.is_empty() && group != MASTERS);
    if access.has_group(MASTERS) {
        entry.policies.insert(ADMIN_POLICY.to_owned(), Default::default());
    }
    if entry.username.is_empty() {
        entry.username = default_username(principal);
    }
    let username = &entry.username;
    let is_reserved = |group: &str| RESERVED_PREFIXES.iter().any(|prefix| group.starts_with(prefix));
    if let Some(group) = entry.groups.iter().find(|group| is_reserved(group) || group.contains("{{")) {
        Err(format!("an access entry cannot have the group {group}; bind its rights to a plain group instead"))
    } else if let Some(prefix) = RESERVED_PREFIXES.iter().find(|prefix| username.starts_with(**prefix)) {
        Err(format!("an access entry's username cannot start with `{prefix}`; rename {username}"))
    } else if username.split_once("{{SessionName").is_some_and(|(before, _)| !before.contains(':')) {
        Err(format!("an access entry needs a colon before the session name; rename {username} to sso:{username}, say"))
    } else {
        Ok(entry)
    }
}

fn default_username(principal: &Principal) -> String {
    let Principal { partition, account, name, .. } = principal;
    match principal.kind {
        Kind::Role => format!("arn:{partition}:sts::{account}:assumed-role/{name}/{{{{SessionName}}}}"),
        _ => principal.to_string(),
    }
}

/// `arn` has its real path.
pub(crate) fn refuse_service_linked(arn: &str) -> Result<(), String> {
    if arn.contains(":role/aws-service-role/") {
        Err("EKS refuses access entries for service-linked roles".to_owned())
    } else {
        Ok(())
    }
}
