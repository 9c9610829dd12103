//! What people and other programs do to the mappings and to aws-auth.

use std::collections::BTreeMap;

use fastrand::Rng;
use kreach_lab::aws::ACCOUNT;
use kreach_lab::operator::{role_arn, role_mapping};
use serde_json::{Value, json};

use super::super::fixture::{NODE_GROUPS, NODE_USER, in_wrong_account};
use super::judge::Logins;

/// Each can be an administrator: by `system:masters`, by the group `ops`, or, `partner`, by its ARN and `mapAccounts`.
const LEADS: [&str; 4] = ["boss", "chief", "ops", "partner"];
const OTHERS: [&str; 5] = ["nodes", "dev0", "dev1", "dev2", "dev3"];

pub(super) type Mappings = BTreeMap<&'static str, Value>;

#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    Edit(&'static str, &'static [&'static str]),
    Slip(&'static str, Slip),
    Delete(&'static str),
    DeleteAll,
    /// Every mapping goes back to what it was at the start.
    Revert,
    Rollback,
    Other(OtherWriter),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Slip {
    Account,
    RoleName,
    Session,
    Placeholder,
    Group,
    NodeUsername,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OtherWriter {
    /// Adds an administrator that nobody owns, or takes it out again.
    Stranger,
    Accounts,
    Replace,
    Delete,
}

pub(super) fn mapped_roles() -> impl Iterator<Item = &'static str> {
    LEADS.into_iter().chain(OTHERS)
}

fn mapping(role: &str, groups: &[&str]) -> Value {
    if role == "nodes" { role_mapping(role, NODE_USER, &NODE_GROUPS) } else { role_mapping(role, role, groups) }
}

pub(super) fn first_mappings() -> Mappings {
    let others = OTHERS.map(|role| (role, mapping(role, &["readers"])));
    [("boss", mapping("boss", &["system:masters"])), ("ops", mapping("ops", &["ops"]))]
        .into_iter()
        .chain(others)
        .collect()
}

impl Step {
    /// Administrators and nodes are picked most, as that is where the harm is.
    pub(super) fn random(rng: &mut Rng, mappings: &Mappings, now: &Logins) -> Self {
        let admins: Vec<_> = mappings.keys().copied().filter(|role| now.admins().contains(role)).collect();
        let role = match rng.u8(..10) {
            0..5 if !admins.is_empty() => admins[rng.usize(..admins.len())],
            0..7 => LEADS[rng.usize(..LEADS.len())],
            7 | 8 => "nodes",
            _ => OTHERS[rng.usize(..OTHERS.len())],
        };
        let groups: [&[&str]; 4] = [&["system:masters"], &["ops"], &["readers"], &[]];
        let slips = [Slip::Account, Slip::Account, Slip::Session, Slip::Placeholder, Slip::Group, Slip::NodeUsername];
        let others = [OtherWriter::Stranger, OtherWriter::Accounts, OtherWriter::Replace, OtherWriter::Delete];
        match rng.u8(..20) {
            0..4 => Self::Edit(role, groups[rng.usize(..groups.len())]),
            // Without IAM, a misspelt role can be told only by the administrator whose place it takes.
            4 | 5 if admins.contains(&role) && mappings[role]["spec"]["rolearn"] == role_arn(role) => {
                Self::Slip(role, Slip::RoleName)
            }
            4..9 => Self::Slip(role, slips[rng.usize(..slips.len())]),
            9..13 => Self::Delete(role),
            13 => Self::DeleteAll,
            14 | 15 => Self::Revert,
            16 => Self::Rollback,
            _ => Self::Other(others[rng.usize(..others.len())]),
        }
    }

    /// An edit leaves a mapping's annotations as they are.
    pub(super) fn edit(self, mappings: &mut Mappings) {
        let mut set = |role, mut new: Value| {
            let old = mappings.entry(role).or_insert_with(|| new.clone());
            old["spec"] = new["spec"].take();
        };
        match self {
            Self::Edit(role, groups) => set(role, mapping(role, groups)),
            Self::Revert => first_mappings().into_iter().for_each(|(role, mapping)| set(role, mapping)),
            Self::Slip(role, slip) => {
                let old = mappings.entry(role).or_insert_with(|| mapping(role, &["system:masters"]));
                slip.make(role, old);
            }
            Self::Delete(role) => drop(mappings.remove(role)),
            Self::DeleteAll => mappings.clear(),
            Self::Rollback | Self::Other(_) => {}
        }
    }
}

impl Slip {
    fn make(self, role: &str, mapping: &mut Value) {
        let spec = &mut mapping["spec"];
        match self {
            Self::Account => *mapping = in_wrong_account(mapping.take()),
            Self::RoleName => spec["rolearn"] = role_arn(&format!("{role}x")).into(),
            Self::Session => {
                spec["rolearn"] = format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role}/ana").into();
                spec["groups"] = json!(["system:masters", "only-for-ana"]);
            }
            Self::Placeholder => spec["username"] = "system:node:{{EC2PrivateDNSname}}".into(),
            Self::Group => spec["groups"] = json!(["System:Masters", "system:Nodes"]),
            Self::NodeUsername => {
                spec["username"] = NODE_USER.into();
                spec["groups"] = json!(["system:masters", "system:nodes"]);
            }
        }
    }
}
