//! The parts of a plan: what would change, and what may not.

use std::collections::BTreeSet;
use std::fmt;

use kreach_aws_auth::principal::Key;
use serde::Serialize;

use super::{Access, Principal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    AwsAuth,
    AccessEntries,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Update,
    Remove,
    /// The entry is already right, and only becomes the owner's.
    Adopt,
    /// The entry is already gone, and only the record of it goes.
    Forget,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    pub action: Action,
    pub arn: String,
    pub before: Option<Access>,
    pub after: Option<Access>,
    #[serde(skip)]
    pub(super) principal: Principal,
    #[serde(skip)]
    pub(super) forced: bool,
    #[serde(skip)]
    pub(super) repairs_drift: bool,
    /// The ARN of a dead access entry to delete first.
    #[serde(skip)]
    pub(super) dead_entry: Option<String>,
    /// The entry is put back for someone else, and does not become the owner's.
    #[serde(skip)]
    pub(super) stays_unowned: bool,
}

/// Also the reason of a mapping's Ready condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Reason {
    /// The mapping cannot work as it is written.
    Invalid,
    /// Another mapping names the same principal.
    Conflict,
    OwnedByOther,
    /// It would take away access that a guard protects.
    Guarded,
    /// coveo's operator left it out of step with aws-auth.
    TakeoverHeld,
    /// aws-auth is too large for it, or cannot be edited there.
    Unwritable,
    /// EKS refused the change.
    Failed,
}

/// A change that is left out of a plan.
#[derive(Debug, Clone, Serialize)]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
    /// Confirming this digest allows the change. `None` if it cannot be overridden, and the mapping must be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The owner that holds the entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// `None` for a mapping whose principal cannot be told.
    #[serde(skip)]
    pub(super) key: Option<Key>,
}

/// Who is an administrator, by an access entry or else by aws-auth.
#[derive(Debug)]
pub(super) struct Admins {
    pub before: BTreeSet<Key>,
    pub after: BTreeSet<Key>,
}

impl Change {
    pub(super) fn new(principal: Principal, before: Option<Access>, after: Option<Access>) -> Self {
        let action = match (&before, &after) {
            (None, None) => Action::Forget,
            (None, Some(_)) => Action::Add,
            (Some(_), None) => Action::Remove,
            (Some(_), Some(_)) => Action::Update,
        };
        Self {
            action,
            arn: principal.to_string(),
            before,
            after,
            principal,
            forced: false,
            repairs_drift: false,
            dead_entry: None,
            stays_unowned: false,
        }
    }

    pub(super) fn key(&self) -> Key {
        self.principal.key()
    }

    /// Whether it takes away the entry of a role that nodes use.
    pub fn removes_node_role(&self) -> bool {
        self.after.is_none() && self.before.as_ref().is_some_and(Access::is_node)
    }

    pub(super) fn takes_more_room(&self) -> bool {
        let size = |access: &Option<Access>| access.as_ref().map(|access| access.to_string().len());
        self.action == Action::Adopt || size(&self.after) > size(&self.before)
    }

    pub(super) fn refused(&self, reason: Reason, why: impl fmt::Display) -> Refusal {
        Refusal::of(&self.principal, reason, why)
    }
}

impl Refusal {
    pub(super) fn of(principal: &Principal, reason: Reason, why: impl fmt::Display) -> Self {
        Self { reason, message: format!("{principal}: {why}"), digest: None, owner: None, key: Some(principal.key()) }
    }

    /// For something invalid that names no principal.
    pub(super) fn unplaced(message: String) -> Self {
        Self { reason: Reason::Invalid, message, digest: None, owner: None, key: None }
    }

    pub(super) fn with_digest(self, digest: String) -> Self {
        Self { digest: Some(digest), ..self }
    }
}

impl Backend {
    /// As it is written on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::AwsAuth => "aws-auth",
            Self::AccessEntries => "access-entries",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AwsAuth => "aws-auth",
            Self::AccessEntries => "access entries",
        })
    }
}

impl std::str::FromStr for Backend {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let backend = [Self::AwsAuth, Self::AccessEntries].into_iter().find(|backend| backend.name() == name);
        backend.ok_or("choose aws-auth or access-entries")
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
